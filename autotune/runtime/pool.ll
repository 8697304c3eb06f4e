; The thread pool that runs parallel loops.
;
; Slot 0 is the caller's, and each other slot has a worker. The caller gives every slot a contiguous
; range of indices, so that a thread meets the same data on each call. A thread empties its own
; range and then the others'. A worker takes part through its slot's state:
;
;   ASLEEP <--worker-- IDLE --caller--> OFFERED --worker--> RUNNING --worker--> IDLE
;      `-----------caller-----------------^  `--caller, when no work is left--> IDLE
;
; So the caller waits only for workers that are running, and a late worker never sees an old loop.
; OFFERED is released by the caller and acquired by the worker, which publishes the loop and its
; inputs. IDLE is released by the worker and acquired by the caller, which publishes the results.
;
; The files in system/threads/ define what it needs of each system:
;
;   system.start(function, argument, bell)     prepares the bell and starts a thread, if it can
;   system.lock, unlock, wait, wake(bell)      a bell is a mutex and its condition variable
;   system.yield(), system.now()               the latter in nanoseconds
;   system.core()                              the one that this thread is on, or -1
;   system.away_from(core, function, argument) calls the function with that core barred

; The first cache line holds all that a worker needs to start.
%Slot = type {
  i64,          ; 0 state: 0 IDLE, 1 OFFERED, 2 RUNNING, 3 ASLEEP
  i64,          ; 1 the next index of its range
  i64,          ; 2 the end of its range
  ptr,          ; 3 task
  ptr,          ; 4 context
  i64,          ; 5 threads in this loop
  i64,          ; 6 the core that the caller was last seen on
  [9 x i64],    ;   padding
  [16 x i64]    ; 8 the bell that wakes its worker
}

@slots = internal global [256 x %Slot] zeroinitializer, align 128
@busy = internal global i64 0, align 128
@ready = internal global i64 1  ; slots that have a thread, the caller's included

; ---- The caller ----

; Calls task(context, index, slot) for each index below count.
define void @autotune_parallel_for(ptr %task, ptr %context, i64 %count, i64 %allowed) nounwind {
  tail call void @autotune_watched_for(ptr %task, ptr %context, i64 %count, i64 %allowed, ptr null)
  ret void
}

; The same. While the caller waits for a worker, it calls watch(context) every few microseconds.
define void @autotune_watched_for(ptr %task, ptr %context, i64 %count, i64 %allowed, ptr %watch) nounwind {
entry:
  %useful = call i64 @llvm.smin.i64(i64 %allowed, i64 %count)
  %wanted = call i64 @llvm.smin.i64(i64 %useful, i64 256)
  %several = icmp sgt i64 %wanted, 1
  br i1 %several, label %take_pool, label %serial
take_pool:
  %was_busy = atomicrmw xchg ptr @busy, i64 1 acquire
  %taken = icmp eq i64 %was_busy, 0
  br i1 %taken, label %parallel, label %serial
parallel:
  %threads = call i64 @start_workers(i64 %wanted)
  call void @share_out(ptr %task, ptr %context, i64 %count, i64 %threads)
  call void @offer(i64 %threads)
  call void @drain(i64 0)
  call void @join(i64 %threads, ptr %watch, ptr %context)
  store atomic i64 0, ptr @busy release, align 8
  ret void
serial:
  %index = phi i64 [0, %entry], [0, %take_pool], [%following, %run]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %run, label %done
run:
  call void %task(ptr %context, i64 %index, i64 0)
  %following = add i64 %index, 1
  br label %serial
done:
  ret void
}

; For the child of a fork, which has none of its parent's threads.
define void @autotune_forget_workers() nounwind {
  store i64 1, ptr @ready
  store i64 0, ptr @busy
  ret void
}

; Returns how many threads there are to use: fewer than wanted if the system refuses one.
define internal i64 @start_workers(i64 %wanted) nounwind {
entry:
  br label %check
check:
  %slot = load i64, ptr @ready
  %enough = icmp sge i64 %slot, %wanted
  br i1 %enough, label %done, label %start
start:
  %state = getelementptr %Slot, ptr @slots, i64 %slot, i32 0
  %bell = getelementptr %Slot, ptr @slots, i64 %slot, i32 8
  store i64 0, ptr %state
  %argument = inttoptr i64 %slot to ptr
  %started = call i1 @system.start(ptr @work, ptr %argument, ptr %bell)
  br i1 %started, label %count, label %done
count:
  %following = add i64 %slot, 1
  store i64 %following, ptr @ready
  br label %check
done:
  %threads = call i64 @llvm.smin.i64(i64 %slot, i64 %wanted)
  ret i64 %threads
}

define internal void @share_out(ptr %task, ptr %context, i64 %count, i64 %threads) nounwind {
entry:
  %core = call i64 @system.core()
  br label %fill
fill:
  %slot = phi i64 [0, %entry], [%following, %fill]
  %start = phi i64 [0, %entry], [%end, %fill]
  %following = add i64 %slot, 1
  ; Rounded up, since the caller starts first.
  %scaled = mul i64 %count, %following
  %below = sub i64 %scaled, 1
  %last = udiv i64 %below, %threads
  %end = add i64 %last, 1
  %next_at = getelementptr %Slot, ptr @slots, i64 %slot, i32 1
  %end_at = getelementptr %Slot, ptr @slots, i64 %slot, i32 2
  %task_at = getelementptr %Slot, ptr @slots, i64 %slot, i32 3
  %context_at = getelementptr %Slot, ptr @slots, i64 %slot, i32 4
  %threads_at = getelementptr %Slot, ptr @slots, i64 %slot, i32 5
  %core_at = getelementptr %Slot, ptr @slots, i64 %slot, i32 6
  store i64 %start, ptr %next_at
  store i64 %end, ptr %end_at
  store ptr %task, ptr %task_at
  store ptr %context, ptr %context_at
  store i64 %threads, ptr %threads_at
  store atomic i64 %core, ptr %core_at monotonic, align 8
  %more = icmp ult i64 %following, %threads
  br i1 %more, label %fill, label %done
done:
  ret void
}

define internal void @offer(i64 %threads) nounwind {
entry:
  br label %check
check:
  %slot = phi i64 [1, %entry], [%following, %next]
  %more = icmp ult i64 %slot, %threads
  br i1 %more, label %post, label %done
post:
  %state = getelementptr %Slot, ptr @slots, i64 %slot, i32 0
  %was = atomicrmw xchg ptr %state, i64 1 release  ; OFFERED
  %asleep = icmp eq i64 %was, 3
  br i1 %asleep, label %rouse, label %next
rouse:
  ; The worker holds the mutex between reading ASLEEP and waiting, so the signal is not lost.
  %bell = getelementptr %Slot, ptr @slots, i64 %slot, i32 8
  call void @system.lock(ptr %bell)
  call void @system.unlock(ptr %bell)
  call void @system.wake(ptr %bell)
  br label %next
next:
  %following = add i64 %slot, 1
  br label %check
done:
  ret void
}

; Withdraws the offers that were not taken, and waits for the workers that took theirs.
define internal void @join(i64 %threads, ptr %watch, ptr %context) nounwind {
entry:
  br label %check
check:
  %slot = phi i64 [1, %entry], [%following, %next]
  %more = icmp ult i64 %slot, %threads
  br i1 %more, label %withdraw, label %done
withdraw:
  %state = getelementptr %Slot, ptr @slots, i64 %slot, i32 0
  cmpxchg ptr %state, i64 1, i64 0 monotonic monotonic  ; OFFERED -> IDLE
  br label %wait
wait:
  ; Past some microseconds the worker may be waiting for this very core, so yield it.
  %changed = call i1 @spin_while(ptr %state, i64 2, i64 20000)  ; RUNNING
  br i1 %changed, label %next, label %yield
yield:
  call void @system.yield()
  %is_watched = icmp ne ptr %watch, null
  br i1 %is_watched, label %look_out, label %wait
look_out:
  call void %watch(ptr %context)
  br label %wait
next:
  %following = add i64 %slot, 1
  br label %check
done:
  ret void
}

; ---- Every thread ----

; Runs tasks until no range has any left, starting with this slot's own.
define internal void @drain(i64 %slot) nounwind {
entry:
  %task_at = getelementptr %Slot, ptr @slots, i64 %slot, i32 3
  %context_at = getelementptr %Slot, ptr @slots, i64 %slot, i32 4
  %threads_at = getelementptr %Slot, ptr @slots, i64 %slot, i32 5
  %task = load ptr, ptr %task_at
  %context = load ptr, ptr %context_at
  %threads = load i64, ptr %threads_at
  br label %range
range:
  %owner = phi i64 [%slot, %entry], [%neighbour, %emptied]
  %next_at = getelementptr %Slot, ptr @slots, i64 %owner, i32 1
  %end_at = getelementptr %Slot, ptr @slots, i64 %owner, i32 2
  %end = load i64, ptr %end_at
  br label %peek
peek:
  ; Reading first leaves the cache line of an empty range with its owner.
  %seen = load atomic i64, ptr %next_at monotonic, align 8
  %any = icmp slt i64 %seen, %end
  br i1 %any, label %claim, label %emptied
claim:
  %index = atomicrmw add ptr %next_at, i64 1 monotonic
  %claimed = icmp slt i64 %index, %end
  br i1 %claimed, label %run, label %emptied
run:
  call void %task(ptr %context, i64 %index, i64 %slot)
  br label %peek
emptied:
  %above = add i64 %owner, 1
  %wraps = icmp eq i64 %above, %threads
  %neighbour = select i1 %wraps, i64 0, i64 %above
  %all_seen = icmp eq i64 %neighbour, %slot
  br i1 %all_seen, label %done, label %range
done:
  ret void
}

; Returns true, having acquired it, once the state is not `value`; false if time runs out first.
define internal i1 @spin_while(ptr %state, i64 %value, i64 %nanoseconds) nounwind {
entry:
  br label %look
look:
  %turn = phi i64 [1, %entry], [%following, %pause], [%following, %clock]
  %start = phi i64 [0, %entry], [%start, %pause], [%since, %clock]
  %seen = load atomic i64, ptr %state acquire, align 8
  %same = icmp eq i64 %seen, %value
  br i1 %same, label %pause, label %changed
pause:
  call void @SPIN_HINT()
  %following = add i64 %turn, 1
  %phase = and i64 %turn, 63
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %clock, label %look
clock:
  %now = call i64 @system.now()
  %first = icmp eq i64 %turn, 64
  %since = select i1 %first, i64 %now, i64 %start
  %spent = sub i64 %now, %since
  %in_time = icmp ult i64 %spent, %nanoseconds  ; unsigned: a clock that is set back ends the wait
  br i1 %in_time, label %look, label %expired
changed:
  ret i1 true
expired:
  ret i1 false
}

; ---- Workers ----

; A worker spins for 25 rounds of 20 us before it sleeps. That bridges the Python between two calls,
; which would otherwise pay for a wake-up, at the price of half a millisecond of an idle core.
define internal ptr @work(ptr %argument) nounwind {
entry:
  %slot = ptrtoint ptr %argument to i64
  %state = getelementptr %Slot, ptr @slots, i64 %slot, i32 0
  %core_at = getelementptr %Slot, ptr @slots, i64 %slot, i32 6
  br label %look_around
look_around:
  ; On the caller's core, the two would only take turns.
  %callers_core = load atomic i64, ptr %core_at monotonic, align 8
  %own_core = call i64 @system.core()
  %crowded = icmp eq i64 %own_core, %callers_core
  br i1 %crowded, label %step_aside, label %spin
step_aside:
  call void @system.away_from(i64 %callers_core, ptr @move_on, i64 %slot)
  br label %spin
spin:
  %round = phi i64 [0, %look_around], [0, %step_aside], [0, %accept], [%following, %yield]
  %offered = call i1 @spin_while(ptr %state, i64 0, i64 20000)  ; IDLE
  br i1 %offered, label %accept, label %yield
accept:
  %swap = cmpxchg ptr %state, i64 1, i64 2 acquire monotonic  ; OFFERED -> RUNNING
  %accepted = extractvalue {i64, i1} %swap, 1
  br i1 %accepted, label %run, label %spin
run:
  call void @drain(i64 %slot)
  store atomic i64 0, ptr %state release, align 8  ; IDLE
  br label %look_around
yield:
  call void @system.yield()
  %following = add i64 %round, 1
  %patient = icmp ult i64 %following, 25
  br i1 %patient, label %spin, label %rest
rest:
  ; The caller's core stays barred during the sleep, so that the worker is not woken there.
  %last_core = load atomic i64, ptr %core_at monotonic, align 8
  call void @system.away_from(i64 %last_core, ptr @sleep_until_offered, i64 %slot)
  br label %look_around
}

; Barring a core for a moment is enough to leave it.
define internal void @move_on(i64 %slot) nounwind {
  ret void
}

; An offer that has been withdrawn ends the sleep too, so the worker is spinning for the next.
define internal void @sleep_until_offered(i64 %slot) nounwind {
entry:
  %state = getelementptr %Slot, ptr @slots, i64 %slot, i32 0
  %bell = getelementptr %Slot, ptr @slots, i64 %slot, i32 8
  call void @system.lock(ptr %bell)
  cmpxchg ptr %state, i64 0, i64 3 monotonic monotonic  ; IDLE -> ASLEEP
  br label %check
check:
  %seen = load atomic i64, ptr %state monotonic, align 8
  %asleep = icmp eq i64 %seen, 3
  br i1 %asleep, label %wait, label %awake
wait:
  call void @system.wait(ptr %bell)
  br label %check
awake:
  call void @system.unlock(ptr %bell)
  ret void
}
