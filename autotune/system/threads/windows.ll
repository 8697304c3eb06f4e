; Threads, sleep and the clock on Windows. The pool says what each function is for.

%Bell = type { ptr, ptr }  ; SRWLOCK, CONDITION_VARIABLE; both start as zeros

declare ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare i32 @CloseHandle(ptr)
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeConditionVariable(ptr)
declare i32 @SwitchToThread()
declare i32 @QueryPerformanceCounter(ptr)
declare i32 @QueryPerformanceFrequency(ptr)

define internal i1 @system.start(ptr %function, ptr %argument, ptr %bell) nounwind {
entry:
  store %Bell zeroinitializer, ptr %bell
  %thread = call ptr @CreateThread(ptr null, i64 0, ptr %function, ptr %argument, i32 0, ptr null)
  %started = icmp ne ptr %thread, null
  br i1 %started, label %detach, label %done
detach:
  call i32 @CloseHandle(ptr %thread)
  br label %done
done:
  ret i1 %started
}

define internal void @system.lock(ptr %bell) nounwind {
  call void @AcquireSRWLockExclusive(ptr %bell)
  ret void
}

define internal void @system.unlock(ptr %bell) nounwind {
  call void @ReleaseSRWLockExclusive(ptr %bell)
  ret void
}

define internal void @system.wait(ptr %bell) nounwind {
  %condition = getelementptr %Bell, ptr %bell, i64 0, i32 1
  call i32 @SleepConditionVariableSRW(ptr %condition, ptr %bell, i32 -1, i32 0)  ; INFINITE
  ret void
}

define internal void @system.wake(ptr %bell) nounwind {
  %condition = getelementptr %Bell, ptr %bell, i64 0, i32 1
  call void @WakeConditionVariable(ptr %condition)
  ret void
}

define internal void @system.yield() nounwind {
  call i32 @SwitchToThread()
  ret void
}

; The time of day may stand still for 16 ms, which is far longer than a worker should spin.
define internal i64 @system.now() nounwind {
  %ticks_at = alloca i64
  %rate_at = alloca i64
  call i32 @QueryPerformanceCounter(ptr %ticks_at)
  call i32 @QueryPerformanceFrequency(ptr %rate_at)
  %ticks = load i64, ptr %ticks_at
  %rate = load i64, ptr %rate_at
  %seconds = udiv i64 %ticks, %rate
  %rest = urem i64 %ticks, %rate
  %whole = mul i64 %seconds, 1000000000
  %scaled = mul i64 %rest, 1000000000
  %fraction = udiv i64 %scaled, %rate
  %nanoseconds = add i64 %whole, %fraction
  ret i64 %nanoseconds
}
