; Asks Linux what an Arm processor has.

declare i64 @getauxval(i64)

; Whether all the bits of `mask` are set in one word of the auxiliary vector.
define internal i1 @cpu.has(i64 %word, i64 %mask) nounwind {
  %bits = call i64 @getauxval(i64 %word)
  %found = and i64 %bits, %mask
  %all = icmp eq i64 %found, %mask
  ret i1 %all
}
