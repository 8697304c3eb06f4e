; Threads, sleep and the clock, by POSIX. The pool says what each function is for.

%Bell = type { [8 x i64], [8 x i64] }  ; pthread_mutex_t, pthread_cond_t

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)
declare i32 @sched_yield()
declare i32 @timespec_get(ptr, i32)

define internal i1 @system.start(ptr %function, ptr %argument, ptr %bell) nounwind {
  %thread = alloca i64
  %condition = getelementptr %Bell, ptr %bell, i64 0, i32 1
  call i32 @pthread_mutex_init(ptr %bell, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  %error = call i32 @pthread_create(ptr %thread, ptr null, ptr %function, ptr %argument)
  %started = icmp eq i32 %error, 0
  ret i1 %started
}

define internal void @system.lock(ptr %bell) nounwind {
  call i32 @pthread_mutex_lock(ptr %bell)
  ret void
}

define internal void @system.unlock(ptr %bell) nounwind {
  call i32 @pthread_mutex_unlock(ptr %bell)
  ret void
}

define internal void @system.wait(ptr %bell) nounwind {
  %condition = getelementptr %Bell, ptr %bell, i64 0, i32 1
  call i32 @pthread_cond_wait(ptr %condition, ptr %bell)
  ret void
}

define internal void @system.wake(ptr %bell) nounwind {
  %condition = getelementptr %Bell, ptr %bell, i64 0, i32 1
  call i32 @pthread_cond_signal(ptr %condition)
  ret void
}

define internal void @system.yield() nounwind {
  call i32 @sched_yield()
  ret void
}

define internal i64 @system.now() nounwind {
  %time = alloca [2 x i64]
  call i32 @timespec_get(ptr %time, i32 1)
  %fraction_at = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %fraction = load i64, ptr %fraction_at
  %whole = mul i64 %seconds, 1000000000
  %nanoseconds = add i64 %whole, %fraction
  ret i64 %nanoseconds
}
