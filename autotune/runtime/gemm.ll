; Lets machine code call the BLAS that NumPy has loaded. gemm.py binds the four imports,
; and adds the lock on the thread count.
; Integers are passed as 64 bits, of which a BLAS with 32-bit integers reads the lower half.

declare void @blas_sgemm(i64, i64, i64, i64, i64, i64, float, ptr, i64, ptr, i64, float, ptr, i64)
declare void @blas_dgemm(i64, i64, i64, i64, i64, i64, double, ptr, i64, ptr, i64, double, ptr, i64)
declare i32 @blas_get_threads()
declare void @blas_set_threads(i32)

define i32 @autotune_gemm(i64 %is_double, i64 %threads, i64 %turn_a, i64 %turn_b, i64 %m, i64 %n,
    i64 %k, ptr %a, i64 %lda, ptr %b, i64 %ldb, ptr %c, i64 %ldc) nounwind {
entry:
  %op_a = add i64 %turn_a, 111  ; CblasNoTrans, and then CblasTrans. 101 is CblasRowMajor
  %op_b = add i64 %turn_b, 111
  %wanted = trunc i64 %threads to i32
  %usual = call i32 @blas_get_threads()
  %too_many = icmp sgt i32 %usual, %wanted
  br i1 %too_many, label %claim, label %run
claim:
  %was = call i32 @autotune_blas_lock(i32 1)
  %claimed = icmp eq i32 %was, 0
  br i1 %claimed, label %limit, label %run
limit:
  %before = call i32 @blas_get_threads()
  call void @blas_set_threads(i32 %wanted)
  br label %run
run:
  %restored = phi i32 [0, %entry], [0, %claim], [%before, %limit]
  %wide = icmp ne i64 %is_double, 0
  br i1 %wide, label %doubles, label %floats
doubles:
  call void @blas_dgemm(i64 101, i64 %op_a, i64 %op_b, i64 %m, i64 %n, i64 %k, double 1.0,
    ptr %a, i64 %lda, ptr %b, i64 %ldb, double 0.0, ptr %c, i64 %ldc)
  br label %ran
floats:
  call void @blas_sgemm(i64 101, i64 %op_a, i64 %op_b, i64 %m, i64 %n, i64 %k, float 1.0,
    ptr %a, i64 %lda, ptr %b, i64 %ldb, float 0.0, ptr %c, i64 %ldc)
  br label %ran
ran:
  %limited = icmp ne i32 %restored, 0
  br i1 %limited, label %restore, label %done
restore:
  call void @blas_set_threads(i32 %restored)
  call i32 @autotune_blas_lock(i32 0)
  br label %done
done:
  ret i32 1
}
