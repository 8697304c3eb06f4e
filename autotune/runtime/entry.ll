; The function behind `kernel(...)`. It runs a call that looks like an earlier one without entering
; Python, and hands any other to Python, which checks it, reports errors and records its form.
;
; `self` is a list: the Python fallback, and then the forms. A form is a tuple of a %Form, as bytes;
; None, or a function that takes the call in the kernel's place; and the objects that the %Form
; points to. entry.py writes them. No Python code runs while the list is searched, and a form is
; referenced while it runs, so other threads may change the list freely.

%Form = type {
  ptr,            ; 0 the kernel
  i64,            ; 1 inputs
  i64,            ; 2 operands: the inputs, and then the outputs that are not inputs too
  i64,            ; 3 how `out` comes: -1 absent, 0 one array, or the length of a tuple
  i64,            ; 4 whether to release the GIL
  i64,            ; 5 results
  [32 x i64],     ; 6 the operand that each result is
  [0 x %Operand]  ; 7
}
%Operand = type {
  i64,            ; 0 kind: 0 ARRAY, 1 ALLOCATED, 2 FLOAT32, 3 FLOAT64, 4 INTEGER
  ptr,            ; 1 Python type
  ptr,            ; 2 dtype
  i64,            ; 3 the bits of an address that must be zero
  i64,            ; 4 whether it is written
  i64,            ; 5 an array's first byte, from its data pointer; an integer's least value
  i64,            ; 6 the byte after an array's last; an integer's greatest value
  i64,            ; 7 rank
  [16 x i64],     ; 8 shape
  [16 x i64]      ; 9 strides in bytes
}
; What is known of one operand in this call.
%Bound = type {
  ptr,            ; 0 the object
  i64,            ; 1 an array's first byte, or 0
  i64,            ; 2 the byte after its last, or 0
  i64             ; 3 a scalar's value
}

; The heads of CPython's and NumPy 2's structures.
%Object = type { i64, ptr }  ; references, type
%Array = type { %Object, ptr, i32, ptr, ptr, ptr, ptr, i32 }  ; data, rank, shape, strides, base, dtype, flags
%Dtype = type { %Object, ptr, i8, i8, i8, i8, i32 }  ; scalar type, kind, code, byte order, unused, number

; Python objects, from entry.py.
@none = external global %Object
@out_keyword = external global %Object
@tuple_type = external global %Object
@array_type = external global %Object
@error_type = external global %Object
@out_of_memory = external global %Object

declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare i64 @PyList_Size(ptr)
declare ptr @PyList_GetItem(ptr, i64)
declare ptr @PyTuple_New(i64)
declare i64 @PyTuple_Size(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare ptr @PyBytes_AsString(ptr)
declare double @PyFloat_AsDouble(ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyErr_Occurred()
declare void @PyErr_Clear()
declare void @PyErr_SetObject(ptr, ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare ptr @PyArray_Return(ptr)

; METH_FASTCALL | METH_KEYWORDS
define ptr @autotune_entry(ptr %self, ptr %args, i64 %count, ptr %keywords) nounwind {
entry:
  %bound = alloca [32 x %Bound]
  %pointers = alloca [32 x ptr]
  %length = call i64 @PyList_Size(ptr %self)
  %positional = icmp eq ptr %keywords, null
  br i1 %positional, label %classify, label %count_keywords
count_keywords:
  %keyword_count = call i64 @PyTuple_Size(ptr %keywords)
  %single = icmp eq i64 %keyword_count, 1
  br i1 %single, label %read_keyword, label %fall_back
read_keyword:
  %keyword = call ptr @PyTuple_GetItem(ptr %keywords, i64 0)
  %value_at = getelementptr ptr, ptr %args, i64 %count
  %value = load ptr, ptr %value_at
  %is_out = icmp eq ptr %keyword, @out_keyword
  br i1 %is_out, label %classify, label %fall_back
classify:
  %out = phi ptr [@none, %entry], [%value, %read_keyword]
  %out_style = call i64 @out_style(ptr %out)
  br label %search
search:
  %place = phi i64 [1, %classify], [%following, %try]
  %more = icmp slt i64 %place, %length
  br i1 %more, label %try, label %fall_back
try:
  %holder = call ptr @PyList_GetItem(ptr %self, i64 %place)
  %bytes = call ptr @PyTuple_GetItem(ptr %holder, i64 0)
  %form = call ptr @PyBytes_AsString(ptr %bytes)
  %matches = call i1 @match(ptr %form, ptr %args, i64 %count, ptr %out, i64 %out_style, ptr %bound, ptr %pointers)
  %following = add i64 %place, 1
  br i1 %matches, label %matched, label %search
matched:
  %overlaps = call i1 @overlaps(ptr %form, ptr %bound)
  br i1 %overlaps, label %fall_back, label %take
take:
  call void @Py_IncRef(ptr %holder)
  %function = call ptr @PyTuple_GetItem(ptr %holder, i64 1)
  %is_kernel = icmp eq ptr %function, @none
  br i1 %is_kernel, label %run, label %hand_over
run:
  %own_result = call ptr @run(ptr %form, ptr %bound, ptr %pointers)
  br label %done
hand_over:
  %its_result = call ptr @PyObject_Vectorcall(ptr %function, ptr %args, i64 %count, ptr %keywords)
  br label %done
done:
  %result = phi ptr [%own_result, %run], [%its_result, %hand_over]
  call void @Py_DecRef(ptr %holder)
  ret ptr %result
fall_back:
  %fallback = call ptr @PyList_GetItem(ptr %self, i64 0)
  %answer = call ptr @PyObject_Vectorcall(ptr %fallback, ptr %args, i64 %count, ptr %keywords)
  ret ptr %answer
}

; ---- Recognising a call ----

define internal i64 @out_style(ptr %out) nounwind {
entry:
  %type_at = getelementptr %Object, ptr %out, i64 0, i32 1
  %type = load ptr, ptr %type_at
  %is_tuple = icmp eq ptr %type, @tuple_type
  br i1 %is_tuple, label %several, label %one_or_none
several:
  %length = call i64 @PyTuple_Size(ptr %out)  ; an empty one passes for an array, and fails as one
  ret i64 %length
one_or_none:
  %absent = icmp eq ptr %out, @none
  %style = select i1 %absent, i64 -1, i64 0
  ret i64 %style
}

; Whether the call has this form. If so, every operand but the ALLOCATED ones is bound.
define internal i1 @match(ptr %form, ptr %args, i64 %count, ptr %out, i64 %out_style, ptr %bound, ptr %pointers) nounwind {
entry:
  %inputs_at = getelementptr %Form, ptr %form, i64 0, i32 1
  %operands_at = getelementptr %Form, ptr %form, i64 0, i32 2
  %style_at = getelementptr %Form, ptr %form, i64 0, i32 3
  %inputs = load i64, ptr %inputs_at
  %operands = load i64, ptr %operands_at
  %style = load i64, ptr %style_at
  %same_count = icmp eq i64 %inputs, %count
  %same_style = icmp eq i64 %style, %out_style
  %alike = and i1 %same_count, %same_style
  br i1 %alike, label %check, label %no
check:
  %i = phi i64 [0, %entry], [%following, %bind]
  %more = icmp slt i64 %i, %operands
  br i1 %more, label %find, label %yes
find:
  %is_input = icmp slt i64 %i, %count
  br i1 %is_input, label %input, label %output
input:
  %argument_at = getelementptr ptr, ptr %args, i64 %i
  %argument = load ptr, ptr %argument_at
  br label %bind
output:
  %in_tuple = icmp sgt i64 %style, 0
  br i1 %in_tuple, label %item, label %bind
item:
  %position = sub i64 %i, %count
  %element = call ptr @PyTuple_GetItem(ptr %out, i64 %position)
  br label %bind
bind:
  %object = phi ptr [%argument, %input], [%out, %output], [%element, %item]
  %operand = getelementptr %Form, ptr %form, i64 0, i32 7, i64 %i
  %slot = getelementptr %Bound, ptr %bound, i64 %i
  %pointer = getelementptr ptr, ptr %pointers, i64 %i
  %fits = call i1 @bind(ptr %operand, ptr %object, ptr %slot, ptr %pointer)
  %following = add i64 %i, 1
  br i1 %fits, label %check, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; The object for an ALLOCATED operand is None.
define internal i1 @bind(ptr %operand, ptr %object, ptr %slot, ptr %pointer) nounwind {
entry:
  %first_at = getelementptr %Bound, ptr %slot, i64 0, i32 1
  %last_at = getelementptr %Bound, ptr %slot, i64 0, i32 2
  %value_at = getelementptr %Bound, ptr %slot, i64 0, i32 3
  store ptr %object, ptr %slot
  store i64 0, ptr %first_at
  store i64 0, ptr %last_at
  store ptr %value_at, ptr %pointer
  %kind = load i64, ptr %operand
  %wanted_at = getelementptr %Operand, ptr %operand, i64 0, i32 1
  %low_at = getelementptr %Operand, ptr %operand, i64 0, i32 5
  %high_at = getelementptr %Operand, ptr %operand, i64 0, i32 6
  %type_at = getelementptr %Object, ptr %object, i64 0, i32 1
  %wanted = load ptr, ptr %wanted_at
  %low = load i64, ptr %low_at
  %high = load i64, ptr %high_at
  %type = load ptr, ptr %type_at
  %same_type = icmp eq ptr %type, %wanted
  br i1 %same_type, label %by_kind, label %no
by_kind:
  switch i64 %kind, label %yes [
    i64 0, label %array
    i64 2, label %float32
    i64 3, label %float64
    i64 4, label %integer
  ]
array:
  %data_at = getelementptr %Array, ptr %object, i64 0, i32 1
  %data = load ptr, ptr %data_at
  %address = ptrtoint ptr %data to i64
  %first = add i64 %address, %low
  %last = add i64 %address, %high
  store ptr %data, ptr %pointer
  store i64 %first, ptr %first_at
  store i64 %last, ptr %last_at
  %fits = call i1 @array_fits(ptr %operand, ptr %object, i64 %address)
  ret i1 %fits
float32:
  %wide = call double @PyFloat_AsDouble(ptr %object)
  %narrow = fptrunc double %wide to float
  store float %narrow, ptr %value_at
  br label %converted
float64:
  %real = call double @PyFloat_AsDouble(ptr %object)
  store double %real, ptr %value_at
  br label %converted
integer:
  %whole = call i64 @PyLong_AsLongLong(ptr %object)
  store i64 %whole, ptr %value_at  ; little-endian, so it reads as any narrower type too
  %above = icmp sge i64 %whole, %low
  %below = icmp sle i64 %whole, %high
  %within = and i1 %above, %below
  br label %converted
converted:
  %in_range = phi i1 [true, %float32], [true, %float64], [%within, %integer]
  %error = call ptr @PyErr_Occurred()
  %overflowed = icmp ne ptr %error, null
  br i1 %overflowed, label %clear, label %scalar
scalar:
  ret i1 %in_range
clear:
  call void @PyErr_Clear()
  br label %no
yes:
  ret i1 true
no:
  ret i1 false
}

define internal i1 @array_fits(ptr %operand, ptr %array, i64 %address) nounwind {
entry:
  %wanted_dtype_at = getelementptr %Operand, ptr %operand, i64 0, i32 2
  %mask_at = getelementptr %Operand, ptr %operand, i64 0, i32 3
  %written_at = getelementptr %Operand, ptr %operand, i64 0, i32 4
  %wanted_rank_at = getelementptr %Operand, ptr %operand, i64 0, i32 7
  %rank_at = getelementptr %Array, ptr %array, i64 0, i32 2
  %shape_at = getelementptr %Array, ptr %array, i64 0, i32 3
  %strides_at = getelementptr %Array, ptr %array, i64 0, i32 4
  %dtype_at = getelementptr %Array, ptr %array, i64 0, i32 6
  %flags_at = getelementptr %Array, ptr %array, i64 0, i32 7
  %shape = load ptr, ptr %shape_at
  %strides = load ptr, ptr %strides_at

  ; Dtypes are compared by content, since an unpickled array has a dtype object of its own.
  %wanted_dtype = load ptr, ptr %wanted_dtype_at
  %dtype = load ptr, ptr %dtype_at
  %wanted_number_at = getelementptr %Dtype, ptr %wanted_dtype, i64 0, i32 6
  %number_at = getelementptr %Dtype, ptr %dtype, i64 0, i32 6
  %order_at = getelementptr %Dtype, ptr %dtype, i64 0, i32 4
  %wanted_number = load i32, ptr %wanted_number_at
  %number = load i32, ptr %number_at
  %order = load i8, ptr %order_at
  %same_number = icmp eq i32 %number, %wanted_number
  %native = icmp ne i8 %order, 62  ; '>'
  %same_dtype = and i1 %same_number, %native

  %mask = load i64, ptr %mask_at
  %offset = and i64 %address, %mask
  %aligned = icmp eq i64 %offset, 0
  %written = load i64, ptr %written_at
  %flags = load i32, ptr %flags_at
  %writeable_flag = and i32 %flags, 1024  ; NPY_ARRAY_WRITEABLE
  %writeable = icmp ne i32 %writeable_flag, 0
  %only_read = icmp eq i64 %written, 0
  %permitted = or i1 %writeable, %only_read
  %usable = and i1 %aligned, %permitted

  %wanted_rank = load i64, ptr %wanted_rank_at
  %short_rank = load i32, ptr %rank_at
  %rank = sext i32 %short_rank to i64
  %same_rank = icmp eq i64 %rank, %wanted_rank
  %same_kind = and i1 %same_dtype, %same_rank
  %so_far = and i1 %same_kind, %usable
  br i1 %so_far, label %check, label %no
check:
  %axis = phi i64 [0, %entry], [%following, %compare]
  %more = icmp slt i64 %axis, %rank
  br i1 %more, label %compare, label %yes
compare:
  %wanted_extent_at = getelementptr %Operand, ptr %operand, i64 0, i32 8, i64 %axis
  %wanted_stride_at = getelementptr %Operand, ptr %operand, i64 0, i32 9, i64 %axis
  %extent_at = getelementptr i64, ptr %shape, i64 %axis
  %stride_at = getelementptr i64, ptr %strides, i64 %axis
  %wanted_extent = load i64, ptr %wanted_extent_at
  %wanted_stride = load i64, ptr %wanted_stride_at
  %extent = load i64, ptr %extent_at
  %stride = load i64, ptr %stride_at
  %same_extent = icmp eq i64 %extent, %wanted_extent
  %same_stride = icmp eq i64 %stride, %wanted_stride
  %same_axis = and i1 %same_extent, %same_stride
  %following = add i64 %axis, 1
  br i1 %same_axis, label %check, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; Whether the bytes that a written operand spans meet those of any other.
define internal i1 @overlaps(ptr %form, ptr %bound) nounwind {
entry:
  %operands_at = getelementptr %Form, ptr %form, i64 0, i32 2
  %operands = load i64, ptr %operands_at
  br label %check
check:
  %i = phi i64 [0, %entry], [%next_i, %pick], [%next_i, %check_other]
  %more = icmp slt i64 %i, %operands
  br i1 %more, label %pick, label %no
pick:
  %written_at = getelementptr %Form, ptr %form, i64 0, i32 7, i64 %i, i32 4
  %first_at = getelementptr %Bound, ptr %bound, i64 %i, i32 1
  %last_at = getelementptr %Bound, ptr %bound, i64 %i, i32 2
  %written = load i64, ptr %written_at
  %first = load i64, ptr %first_at
  %last = load i64, ptr %last_at
  %only_read = icmp eq i64 %written, 0
  %next_i = add i64 %i, 1
  br i1 %only_read, label %check, label %check_other
check_other:
  %j = phi i64 [0, %pick], [%next_j, %compare]
  %more_others = icmp slt i64 %j, %operands
  br i1 %more_others, label %compare, label %check
compare:
  %other_first_at = getelementptr %Bound, ptr %bound, i64 %j, i32 1
  %other_last_at = getelementptr %Bound, ptr %bound, i64 %j, i32 2
  %other_first = load i64, ptr %other_first_at
  %other_last = load i64, ptr %other_last_at
  %starts_before = icmp ult i64 %first, %other_last
  %ends_after = icmp ugt i64 %last, %other_first
  %meet = and i1 %starts_before, %ends_after
  %distinct = icmp ne i64 %i, %j
  %clash = and i1 %meet, %distinct
  %next_j = add i64 %j, 1
  br i1 %clash, label %yes, label %check_other
yes:
  ret i1 true
no:
  ret i1 false
}

; ---- Running it ----

; Returns the results, or null with an error set.
define internal ptr @run(ptr %form, ptr %bound, ptr %pointers) nounwind {
entry:
  %kernel = load ptr, ptr %form
  %release_at = getelementptr %Form, ptr %form, i64 0, i32 4
  %release = load i64, ptr %release_at
  %allocated = call i1 @own_results(ptr %form, ptr %bound, ptr %pointers)
  br i1 %allocated, label %choose, label %fail
choose:
  %short = icmp eq i64 %release, 0
  br i1 %short, label %with_gil, label %without_gil
with_gil:
  %short_status = call i32 %kernel(ptr %pointers)
  br label %ran
without_gil:
  %thread = call ptr @PyEval_SaveThread()
  %long_status = call i32 %kernel(ptr %pointers)
  call void @PyEval_RestoreThread(ptr %thread)
  br label %ran
ran:
  %status = phi i32 [%short_status, %with_gil], [%long_status, %without_gil]
  %succeeded = icmp eq i32 %status, 0
  br i1 %succeeded, label %collect, label %fail
collect:
  %results = call ptr @collect(ptr %form, ptr %bound)
  ret ptr %results
fail:
  call void @drop_results(ptr %form, ptr %bound)
  call void @PyErr_SetObject(ptr @error_type, ptr @out_of_memory)
  ret ptr null
}

; Takes a reference to each result, making the ALLOCATED ones. One that cannot be made is null.
define internal i1 @own_results(ptr %form, ptr %bound, ptr %pointers) nounwind {
entry:
  %results_at = getelementptr %Form, ptr %form, i64 0, i32 5
  %results = load i64, ptr %results_at
  br label %check
check:
  %r = phi i64 [0, %entry], [%following, %given], [%following, %made], [%following, %refused]
  %all_made = phi i1 [true, %entry], [%all_made, %given], [%all_made, %made], [false, %refused]
  %more = icmp slt i64 %r, %results
  br i1 %more, label %pick, label %done
pick:
  %i_at = getelementptr %Form, ptr %form, i64 0, i32 6, i64 %r
  %i = load i64, ptr %i_at
  %operand = getelementptr %Form, ptr %form, i64 0, i32 7, i64 %i
  %slot = getelementptr %Bound, ptr %bound, i64 %i
  %kind = load i64, ptr %operand
  %following = add i64 %r, 1
  %is_given = icmp eq i64 %kind, 0
  br i1 %is_given, label %given, label %allocate
given:
  %object = load ptr, ptr %slot
  call void @Py_IncRef(ptr %object)
  br label %check
allocate:
  %dtype_at = getelementptr %Operand, ptr %operand, i64 0, i32 2
  %rank_at = getelementptr %Operand, ptr %operand, i64 0, i32 7
  %shape = getelementptr %Operand, ptr %operand, i64 0, i32 8
  %dtype = load ptr, ptr %dtype_at
  %rank = load i64, ptr %rank_at
  %short_rank = trunc i64 %rank to i32
  call void @Py_IncRef(ptr %dtype)  ; the new array takes this reference
  %array = call ptr @PyArray_NewFromDescr(ptr @array_type, ptr %dtype, i32 %short_rank, ptr %shape, ptr null, ptr null, i32 0, ptr null)
  store ptr %array, ptr %slot
  %failed = icmp eq ptr %array, null
  br i1 %failed, label %refused, label %made
made:
  %data_at = getelementptr %Array, ptr %array, i64 0, i32 1
  %data = load ptr, ptr %data_at
  %pointer = getelementptr ptr, ptr %pointers, i64 %i
  store ptr %data, ptr %pointer
  br label %check
refused:
  call void @PyErr_Clear()
  br label %check
done:
  ret i1 %all_made
}

define internal void @drop_results(ptr %form, ptr %bound) nounwind {
entry:
  %results_at = getelementptr %Form, ptr %form, i64 0, i32 5
  %results = load i64, ptr %results_at
  br label %drop
drop:
  %r = phi i64 [0, %entry], [%following, %drop]
  %i_at = getelementptr %Form, ptr %form, i64 0, i32 6, i64 %r
  %i = load i64, ptr %i_at
  %slot = getelementptr %Bound, ptr %bound, i64 %i
  %object = load ptr, ptr %slot
  call void @Py_DecRef(ptr %object)  ; which accepts null
  %following = add i64 %r, 1
  %more = icmp slt i64 %following, %results
  br i1 %more, label %drop, label %done
done:
  ret void
}

; Hands the references over as one result or a tuple.
define internal ptr @collect(ptr %form, ptr %bound) nounwind {
entry:
  %results_at = getelementptr %Form, ptr %form, i64 0, i32 5
  %results = load i64, ptr %results_at
  %single = icmp eq i64 %results, 1
  br i1 %single, label %one, label %several
one:
  %only = call ptr @result(ptr %form, ptr %bound, i64 0)
  ret ptr %only
several:
  %tuple = call ptr @PyTuple_New(i64 %results)
  %failed = icmp eq ptr %tuple, null
  br i1 %failed, label %fail, label %fill
fill:
  %r = phi i64 [0, %several], [%following, %fill]
  %item = call ptr @result(ptr %form, ptr %bound, i64 %r)
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %r, ptr %item)
  %following = add i64 %r, 1
  %more = icmp slt i64 %following, %results
  br i1 %more, label %fill, label %filled
filled:
  %error = call ptr @PyErr_Occurred()
  %whole = icmp eq ptr %error, null
  br i1 %whole, label %done, label %discard
done:
  ret ptr %tuple
discard:
  call void @Py_DecRef(ptr %tuple)
  ret ptr null
fail:
  call void @drop_results(ptr %form, ptr %bound)
  ret ptr null
}

; An array that was given comes back as it is. A new one of rank 0 becomes a NumPy scalar.
define internal ptr @result(ptr %form, ptr %bound, i64 %r) nounwind {
entry:
  %i_at = getelementptr %Form, ptr %form, i64 0, i32 6, i64 %r
  %i = load i64, ptr %i_at
  %operand = getelementptr %Form, ptr %form, i64 0, i32 7, i64 %i
  %slot = getelementptr %Bound, ptr %bound, i64 %i
  %kind = load i64, ptr %operand
  %array = load ptr, ptr %slot
  %is_given = icmp eq i64 %kind, 0
  br i1 %is_given, label %given, label %new
given:
  ret ptr %array
new:
  %value = call ptr @PyArray_Return(ptr %array)
  ret ptr %value
}
