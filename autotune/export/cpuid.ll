; Asks an x86-64 processor what it has, with instructions that every one of them runs.

; Whether all the bits of `mask` are set in one register of a CPUID leaf. %word 0 to 3 is eax to edx.
define internal i1 @cpu.has(i32 %leaf, i32 %subleaf, i32 %word, i32 %mask) nounwind {
  %words = alloca [4 x i32]
  ; A leaf that does not exist answers with another's bits, so ask for the last one of its range.
  %range = and i32 %leaf, u0x80000000
  call x86_64_sysvcc void @cpu.id(i32 %range, i32 0, ptr %words)
  %last = load i32, ptr %words
  %exists = icmp ule i32 %leaf, %last
  call x86_64_sysvcc void @cpu.id(i32 %leaf, i32 %subleaf, ptr %words)
  %word_at = getelementptr i32, ptr %words, i32 %word
  %bits = load i32, ptr %word_at
  %found = and i32 %bits, %mask
  %all = icmp eq i32 %found, %mask
  %has = and i1 %exists, %all
  ret i1 %has
}

; Whether the operating system saves these sets of registers when it switches threads.
define internal i1 @cpu.saves(i64 %mask) nounwind {
entry:
  %osxsave = call i1 @cpu.has(i32 1, i32 0, i32 2, i32 u0x08000000)
  br i1 %osxsave, label %ask, label %none
ask:
  %sets = call i64 @llvm.x86.xgetbv(i32 0)
  %found = and i64 %sets, %mask
  %all = icmp eq i64 %found, %mask
  ret i1 %all
none:
  ret i1 false
}

; CPUID has no intrinsic, and llvmlite reads inline assembly only for the machine that it runs on.
; The bytes take their arguments as on Unix, so that convention is used on Windows too.
define internal x86_64_sysvcc void @cpu.id(i32 %leaf, i32 %subleaf, ptr %words) naked nounwind prologue <{
  [6 x i8], [6 x i8], [7 x i8], [8 x i8], [4 x i8]
}> <{
  [6 x i8] c"\49\89\D0\49\89\D9",        ; mov r8, rdx;  mov r9, rbx
  [6 x i8] c"\89\F8\89\F1\0F\A2",        ; mov eax, edi;  mov ecx, esi;  cpuid
  [7 x i8] c"\41\89\00\41\89\58\04",     ; mov [r8], eax;  mov [r8 + 4], ebx
  [8 x i8] c"\41\89\48\08\41\89\50\0C",  ; mov [r8 + 8], ecx;  mov [r8 + 12], edx
  [4 x i8] c"\4C\89\CB\C3"               ; mov rbx, r9;  ret
}> {
  unreachable
}
