; Where threads go is left to the system.

define internal i64 @system.core() nounwind {
  ret i64 -1
}

define internal void @system.away_from(i64 %core, ptr %function, i64 %argument) nounwind {
  call void %function(i64 %argument)
  ret void
}
