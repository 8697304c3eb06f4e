; Linux likes to wake a thread on the core that woke it, where the two would only take turns.

%Cores = type [16 x i64]  ; cpu_set_t

declare i32 @sched_getcpu()
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_setaffinity(i32, i64, ptr)
declare i32 @memcmp(ptr, ptr, i64)

define internal i64 @system.core() nounwind {
  %core = call i32 @sched_getcpu()
  %wide = sext i32 %core to i64
  ret i64 %wide
}

define internal void @system.away_from(i64 %core, ptr %function, i64 %argument) nounwind {
entry:
  %allowed = alloca %Cores
  %others = alloca %Cores
  %current = alloca %Cores
  %in_set = icmp ult i64 %core, 1024
  br i1 %in_set, label %ask, label %away
ask:
  %unknown = call i32 @sched_getaffinity(i32 0, i64 128, ptr %allowed)
  %known = icmp eq i32 %unknown, 0
  br i1 %known, label %bar, label %away
bar:
  call void @llvm.memcpy.p0.p0.i64(ptr %others, ptr %allowed, i64 128, i1 false)
  %word_index = lshr i64 %core, 6
  %bit_index = and i64 %core, 63
  %bit = shl i64 1, %bit_index
  %keep = xor i64 %bit, -1
  %word_at = getelementptr i64, ptr %others, i64 %word_index
  %word = load i64, ptr %word_at
  %cleared = and i64 %word, %keep
  store i64 %cleared, ptr %word_at
  %refused = call i32 @sched_setaffinity(i32 0, i64 128, ptr %others)  ; if it is the only core
  %moved = icmp eq i32 %refused, 0
  br label %away
away:
  %barred = phi i1 [false, %entry], [false, %ask], [%moved, %bar]
  call void %function(i64 %argument)
  br i1 %barred, label %compare, label %done
compare:
  ; An affinity that someone else has set in the meantime stands.
  call i32 @sched_getaffinity(i32 0, i64 128, ptr %current)
  %difference = call i32 @memcmp(ptr %current, ptr %others, i64 128)
  %ours = icmp eq i32 %difference, 0
  br i1 %ours, label %restore, label %done
restore:
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %allowed)
  br label %done
done:
  ret void
}
