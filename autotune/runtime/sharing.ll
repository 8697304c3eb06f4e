; Runs the chunks of a parallel loop of serial code on the pool. See compiler/serial/sharing.py.
;
; The error that counts is that of the first chunk to have one, as if they had run in order. So a
; failure stops only the chunks after it. It is known by its chunk times 256, plus its slot.

%Job = type { ptr, i64, ptr, i64, i32 }  ; host, chunks, results and their words, status
%Loop = type { ptr, ptr, ptr, i64, i64 }  ; job, task, each slot's status and results, first failure, when the caller last listened
%Chunk = type { i64, i64, ptr }  ; its number, its slot, the loop

declare void @autotune_watched_for(ptr, ptr, i64, i64, ptr)
declare i32 @autotune_poll(ptr)

; Called as a region's kernel is, with the job, the task and the threads.
define i32 @autotune_share(ptr %arguments) nounwind {
entry:
  %given = load { ptr, ptr, i64 }, ptr %arguments
  %job = extractvalue { ptr, ptr, i64 } %given, 0
  %task = extractvalue { ptr, ptr, i64 } %given, 1
  %threads = extractvalue { ptr, ptr, i64 } %given, 2
  %fields = load %Job, ptr %job
  %chunks = extractvalue %Job %fields, 1
  %words = extractvalue %Job %fields, 3
  %row = add i64 %words, 1
  %size = mul i64 %row, %threads
  %outcomes = alloca i64, i64 %size
  %loop = alloca %Loop
  %with.job = insertvalue %Loop { ptr null, ptr null, ptr null, i64 u0x7fffffffffffffff, i64 0 }, ptr %job, 0
  %with.task = insertvalue %Loop %with.job, ptr %task, 1
  %with.outcomes = insertvalue %Loop %with.task, ptr %outcomes, 2
  %now = call i64 @system.now()
  %with.now = insertvalue %Loop %with.outcomes, i64 %now, 4
  store %Loop %with.now, ptr %loop
  call void @autotune_watched_for(ptr @run.chunk, ptr %loop, i64 %chunks, i64 %threads, ptr @watch)
  %failure.at = getelementptr %Loop, ptr %loop, i64 0, i32 3
  %failure = load i64, ptr %failure.at
  switch i64 %failure, label %failed [i64 u0x7fffffffffffffff, label %done  i64 -1, label %done]
failed:
  %slot = and i64 %failure, 255
  %outcome = call ptr @outcome(ptr %loop, i64 %slot)
  %own = load i32, ptr %outcome
  %values = getelementptr i64, ptr %outcome, i64 1
  %results = extractvalue %Job %fields, 2
  %bytes = shl i64 %words, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %results, ptr %values, i64 %bytes, i1 false)
  br label %report
done:
  %signalled = icmp eq i64 %failure, -1
  %raised = sext i1 %signalled to i32
  br label %report
report:
  %status = phi i32 [%own, %failed], [%raised, %done]
  %status.at = getelementptr %Job, ptr %job, i64 0, i32 4
  store i32 %status, ptr %status.at
  ret i32 0
}

define internal ptr @outcome(ptr %loop, i64 %slot) nounwind {
  %job = load ptr, ptr %loop
  %words.at = getelementptr %Job, ptr %job, i64 0, i32 3
  %words = load i64, ptr %words.at
  %row = add i64 %words, 1
  %offset = mul i64 %row, %slot
  %outcomes.at = getelementptr %Loop, ptr %loop, i64 0, i32 2
  %outcomes = load ptr, ptr %outcomes.at
  %outcome = getelementptr i64, ptr %outcomes, i64 %offset
  ret ptr %outcome
}

define internal void @run.chunk(ptr %loop, i64 %number, i64 %slot) nounwind {
entry:
  %chunk = alloca %Chunk
  %with.number = insertvalue %Chunk poison, i64 %number, 0
  %with.slot = insertvalue %Chunk %with.number, i64 %slot, 1
  %with.loop = insertvalue %Chunk %with.slot, ptr %loop, 2
  store %Chunk %with.loop, ptr %chunk
  %job = load ptr, ptr %loop
  %failure.at = getelementptr %Loop, ptr %loop, i64 0, i32 3
  %rank = shl i64 %number, 8
  %failure = load atomic i64, ptr %failure.at monotonic, align 8
  %is.moot = icmp slt i64 %failure, %rank
  br i1 %is.moot, label %end, label %run
run:
  %task.at = getelementptr %Loop, ptr %loop, i64 0, i32 1
  %task = load ptr, ptr %task.at
  %outcome = call ptr @outcome(ptr %loop, i64 %slot)
  %values = getelementptr i64, ptr %outcome, i64 1
  %status = call i32 %task(ptr %job, ptr %values, ptr %chunk)
  %is.whole = icmp eq i32 %status, 0
  br i1 %is.whole, label %end, label %fail
fail:
  store i32 %status, ptr %outcome
  %own = or i64 %rank, %slot
  atomicrmw min ptr %failure.at, i64 %own monotonic
  br label %end
end:
  ret void
}

; Only the caller can hear Ctrl-C, so it listens every 30 ms while it waits for the others.
define internal void @watch(ptr %loop) nounwind {
entry:
  %chunk = alloca %Chunk
  %since.at = getelementptr %Loop, ptr %loop, i64 0, i32 4
  %since = load i64, ptr %since.at
  %now = call i64 @system.now()
  %spent = sub i64 %now, %since
  %is.due = icmp ugt i64 %spent, 30000000
  br i1 %is.due, label %listen, label %done
listen:
  store i64 %now, ptr %since.at
  %own = insertvalue %Chunk zeroinitializer, ptr %loop, 2
  store %Chunk %own, ptr %chunk
  call i32 @autotune_poll_chunk(ptr %chunk)
  br label %done
done:
  ret void
}

; What a task calls in place of autotune_poll. A signal's exception is a failure before all chunks.
define i32 @autotune_poll_chunk(ptr %chunk) nounwind {
entry:
  %fields = load %Chunk, ptr %chunk
  %number = extractvalue %Chunk %fields, 0
  %slot = extractvalue %Chunk %fields, 1
  %loop = extractvalue %Chunk %fields, 2
  %failure.at = getelementptr %Loop, ptr %loop, i64 0, i32 3
  %failure = load atomic i64, ptr %failure.at monotonic, align 8
  %is.caller = icmp eq i64 %slot, 0
  %is.quiet = icmp sge i64 %failure, 0
  %listens = and i1 %is.caller, %is.quiet
  br i1 %listens, label %listen, label %compare
listen:
  %job = load ptr, ptr %loop
  %host = load ptr, ptr %job
  %status = call i32 @autotune_poll(ptr %host)
  %raised = icmp slt i32 %status, 0
  br i1 %raised, label %stop, label %compare
stop:
  store atomic i64 -1, ptr %failure.at monotonic, align 8
  ret i32 -1
compare:
  %rank = shl i64 %number, 8
  %is.moot = icmp slt i64 %failure, %rank
  %answer = sext i1 %is.moot to i32
  ret i32 %answer
}
