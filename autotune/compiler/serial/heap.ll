; Blocks for the arrays of serial code. A block starts on a cache line. The three words before it
; hold its size, what malloc gave, and how many hold it: its slot, and each array that is returned.
; A slot has a block and its size, or zeros.

declare ptr @malloc(i64)
declare void @free(ptr)
declare i32 @madvise(ptr, i64, i32)

; The latest blocks of 64 KiB to 4 MiB that were released. `free` would hand their pages back to
; the system, and the next call would spend longer on faults than on its arithmetic.
@heap.spares = internal global [8 x ptr] zeroinitializer
@heap.turn = internal global i64 0

; Give a slot a block of over %bytes. True if there is no memory.
define i1 @heap.grow(ptr %slot, i64 %bytes, i1 %keeps) cold noinline nounwind {
entry:
  %old = load ptr, ptr %slot
  %size.at = getelementptr i64, ptr %slot, i64 1
  %old.size = load i64, ptr %size.at
  %absurd = icmp ugt i64 %bytes, u0x1000000000000000
  br i1 %absurd, label %failed, label %allocate
allocate:
  ; Growing by half each time keeps the cost of a growing array linear.
  %half = lshr i64 %old.size, 1
  %grown = add i64 %old.size, %half
  %padded = add i64 %bytes, 64
  %size = call i64 @llvm.umax.i64(i64 %padded, i64 %grown)
  %spare = call ptr @heap.take(i64 %size)
  %lacking = icmp eq ptr %spare, null
  br i1 %lacking, label %fresh, label %move
fresh:
  %total = add i64 %size, 88
  %raw = call ptr @malloc(i64 %total)
  %none = icmp eq ptr %raw, null
  br i1 %none, label %failed, label %align
align:
  %beyond = getelementptr i8, ptr %raw, i64 87
  %new = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 -64)
  %own.at = getelementptr i64, ptr %new, i64 -3
  %raw.at = getelementptr i64, ptr %new, i64 -2
  store i64 %size, ptr %own.at
  store ptr %raw, ptr %raw.at
  %large = icmp uge i64 %size, 4194304
  br i1 %large, label %advise, label %move
advise:
  ; Ask Linux for huge pages, as NumPy does: faults would take longer than most arithmetic.
  %page = call ptr @llvm.ptrmask.p0.i64(ptr %new, i64 -4096)
  %advised = call i32 @madvise(ptr %page, i64 %size, i32 14)
  br label %move
move:
  %block = phi ptr [%spare, %allocate], [%new, %align], [%new, %advise]
  %count.at = getelementptr i64, ptr %block, i64 -1
  store i64 1, ptr %count.at
  %kept = select i1 %keeps, i64 %old.size, i64 0
  call void @llvm.memcpy.p0.p0.i64(ptr %block, ptr %old, i64 %kept, i1 false)
  call void @heap.release(ptr %old)
  store ptr %block, ptr %slot
  store i64 %size, ptr %size.at
  ret i1 false
failed:
  ret i1 true
}

define void @heap.empty(ptr %slots, i64 %count) noinline nounwind {
entry:
  br label %next
next:
  %n = phi i64 [0, %entry], [%following, %next]
  %slot = getelementptr [2 x i64], ptr %slots, i64 %n
  %block = load ptr, ptr %slot
  call void @heap.release(ptr %block)
  store [2 x i64] zeroinitializer, ptr %slot
  %following = add i64 %n, 1
  %more = icmp ult i64 %following, %count
  br i1 %more, label %next, label %done
done:
  ret void
}

define void @heap.retain(ptr %owner) nounwind {
entry:
  %address = ptrtoint ptr %owner to i64
  %is.python = trunc i64 %address to i1
  br i1 %is.python, label %done, label %count
count:
  %count.at = getelementptr i64, ptr %owner, i64 -1
  %before = atomicrmw add ptr %count.at, i64 1 monotonic
  br label %done
done:
  ret void
}

define internal void @heap.release(ptr %block) nounwind {
entry:
  %none = icmp eq ptr %block, null
  br i1 %none, label %done, label %count
count:
  %count.at = getelementptr i64, ptr %block, i64 -1
  %before = atomicrmw sub ptr %count.at, i64 1 acq_rel
  %last = icmp eq i64 %before, 1
  br i1 %last, label %sort, label %done
sort:
  %size.at = getelementptr i64, ptr %block, i64 -3
  %size = load i64, ptr %size.at
  %over = sub i64 %size, 65536
  %is.kept = icmp ult i64 %over, 4128768
  br i1 %is.kept, label %keep, label %free
keep:
  %turn = atomicrmw add ptr @heap.turn, i64 1 monotonic
  %n = and i64 %turn, 7
  %place = getelementptr ptr, ptr @heap.spares, i64 %n
  %older = atomicrmw xchg ptr %place, ptr %block acq_rel
  br label %free
free:
  %unwanted = phi ptr [%block, %sort], [%older, %keep]
  call void @heap.free(ptr %unwanted)
  br label %done
done:
  ret void
}

; A spare block of %size bytes, or up to twice that, or null.
define internal ptr @heap.take(i64 %size) nounwind {
entry:
  %small = icmp ult i64 %size, 65536
  br i1 %small, label %none, label %next
next:
  %n = phi i64 [0, %entry], [%following, %on]
  %place = getelementptr ptr, ptr @heap.spares, i64 %n
  %block = atomicrmw xchg ptr %place, ptr null acq_rel
  %empty = icmp eq ptr %block, null
  br i1 %empty, label %on, label %measure
measure:
  %own.at = getelementptr i64, ptr %block, i64 -3
  %own = load i64, ptr %own.at
  %over = sub i64 %own, %size
  %fits = icmp ule i64 %over, %size
  br i1 %fits, label %found, label %back
back:
  %newer = atomicrmw xchg ptr %place, ptr %block acq_rel
  call void @heap.free(ptr %newer)
  br label %on
on:
  %following = add i64 %n, 1
  %more = icmp ult i64 %following, 8
  br i1 %more, label %next, label %none
found:
  ret ptr %block
none:
  ret ptr null
}

define internal void @heap.free(ptr %block) nounwind {
entry:
  %none = icmp eq ptr %block, null
  br i1 %none, label %done, label %free
free:
  %raw.at = getelementptr i64, ptr %block, i64 -2
  %raw = load ptr, ptr %raw.at
  call void @free(ptr %raw)
  br label %done
done:
  ret void
}
