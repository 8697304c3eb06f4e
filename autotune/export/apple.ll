; Answers for Apple Silicon as auxv.ll does for Linux. Every Mac has the same of these features.

define internal i1 @cpu.has(i64 %word, i64 %mask) nounwind {
  %first = icmp eq i64 %word, 16
  %bits = select i1 %first, i64 u0x120002, i64 0  ; NEON, SHA-3 and dot products; no SVE
  %found = and i64 %bits, %mask
  %all = icmp eq i64 %found, %mask
  ret i1 %all
}
