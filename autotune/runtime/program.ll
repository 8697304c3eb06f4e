; Python as the host of a program of serial code. program.py fills in the tables, and puts the
; size of an object's header for HEADER. The constants are those of compiler/serial/module.py.

%Plan = type { ptr, ptr, ptr, i64, ptr, i64, ptr }  ; code, sites, resolve, inputs and their table, words, exits
%Input = type { ptr, i64, ptr, i32, i32 }  ; class, rank, elements' class, flags that count and their values
%Result = type { ptr, i64, i64 }  ; dtype, rank, and 1 if it is its owner or 2 if it may be
%Host = type { ptr, ptr }  ; the thread's state while it lacks the GIL, and the plan
%Kernel = type { ptr, ptr, i64, ptr, i64, ptr, i64, ptr }  ; next, code, a key's bytes and address, arguments and their table, whether the code is a Python object, its constants
%Array = type { [HEADER x i8], ptr, i32, ptr, ptr, ptr, ptr, i32 }  ; data, ndim, shape, strides, base, dtype, flags
%Dtype = type { [HEADER x i8], ptr, i8, i8, i8 }  ; class, kind, letter, byte order

@none = external global i8
@array_type = external global i8
declare ptr @PyLong_AsVoidPtr(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare ptr @PyCapsule_New(ptr, ptr, ptr)
declare ptr @PyCapsule_GetPointer(ptr, ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare ptr @PyErr_Occurred()
declare ptr @PyObject_CallObject(ptr, ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyArray_Scalar(ptr, ptr, ptr)
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare i32 @PyArray_SetBaseObject(ptr, ptr)
declare i32 @memcmp(ptr, ptr, i64)

; Returns None if the arguments need other code, and else the status and the exit's values.
define ptr @autotune_enter(ptr %self, ptr %args, i64 %given) nounwind {
entry:
  %host = alloca %Host
  %plan = call ptr @PyLong_AsVoidPtr(ptr %self)
  %fields = load %Plan, ptr %plan
  %count = extractvalue %Plan %fields, 3
  %inputs = extractvalue %Plan %fields, 4
  %size = extractvalue %Plan %fields, 5
  %words = alloca i64, i64 %size
  %as.many = icmp eq i64 %given, %count
  br i1 %as.many, label %next, label %unfit
next:
  %n = phi i64 [0, %entry], [%following, %unpack]
  %at = phi ptr [%words, %entry], [%after, %unpack]
  %more = icmp ult i64 %n, %count
  br i1 %more, label %unpack, label %run
unpack:
  %arg.at = getelementptr ptr, ptr %args, i64 %n
  %arg = load ptr, ptr %arg.at
  %input = getelementptr %Input, ptr %inputs, i64 %n
  %after = call ptr @unpack(ptr %arg, ptr %input, ptr %at)
  %following = add i64 %n, 1
  %differs = icmp eq ptr %after, null
  br i1 %differs, label %unfit, label %next
run:
  %fresh = insertvalue %Host zeroinitializer, ptr %plan, 1
  store %Host %fresh, ptr %host
  %code = extractvalue %Plan %fields, 0
  %status = call i32 %code(ptr %words, ptr %at, ptr %host)
  %state = load ptr, ptr %host
  %held = icmp eq ptr %state, null
  br i1 %held, label %ran, label %retake
retake:
  call void @PyEval_RestoreThread(ptr %state)
  br label %ran
ran:
  %is.unfit = icmp eq i32 %status, 0
  br i1 %is.unfit, label %unfit, label %pack
pack:
  %exits = extractvalue %Plan %fields, 6
  %number = sext i32 %status to i64
  %exit.at = getelementptr ptr, ptr %exits, i64 %number
  %exit = load ptr, ptr %exit.at
  %tuple = call ptr @pack(i64 %number, ptr %exit, ptr %at)
  ret ptr %tuple
unfit:
  call void @Py_IncRef(ptr @none)
  ret ptr @none
}

; The words after this argument's, or null if it is of another kind. A rank of -1 is Python's
; int, and a lower one is a number whose value has -1 - rank bytes.
define internal ptr @unpack(ptr %arg, ptr %row, ptr %words) nounwind {
entry:
  %overflow = alloca i32
  %input = load %Input, ptr %row
  %rank = extractvalue %Input %input, 1
  %class.at = getelementptr i8, ptr %arg, i64 CLASS
  %class = load ptr, ptr %class.at
  %wanted = extractvalue %Input %input, 0
  %is.same = icmp eq ptr %class, %wanted
  %shape.to = getelementptr i64, ptr %words, i64 2
  br i1 %is.same, label %sort, label %differs
sort:
  %kind = call i64 @llvm.smax.i64(i64 %rank, i64 -2)
  switch i64 %kind, label %array [i64 -1, label %integer  i64 -2, label %number]
integer:
  %whole = call i64 @PyLong_AsLongLongAndOverflow(ptr %arg, ptr %overflow)
  store i64 %whole, ptr %words
  %beyond = load i32, ptr %overflow
  %fits = icmp eq i32 %beyond, 0
  %unless.beyond = select i1 %fits, ptr %shape.to, ptr null
  ret ptr %unless.beyond
number:
  %value = getelementptr i8, ptr %arg, i64 HEADER
  %bytes = xor i64 %rank, -1
  call void @llvm.memcpy.p0.p0.i64(ptr %words, ptr %value, i64 %bytes, i1 false)
  ret ptr %shape.to
array:
  %own = load %Array, ptr %arg
  %dtype.at = extractvalue %Array %own, 6
  %dtype = load %Dtype, ptr %dtype.at
  %elements = extractvalue %Dtype %dtype, 1
  %elements.wanted = extractvalue %Input %input, 2
  %same.elements = icmp eq ptr %elements, %elements.wanted
  %order = extractvalue %Dtype %dtype, 4
  %native = icmp ne i8 %order, 62  ; ">"
  %ndim = extractvalue %Array %own, 2
  %axes = zext i32 %ndim to i64
  %same.rank = icmp eq i64 %axes, %rank
  %flags = extractvalue %Array %own, 7
  %mask = extractvalue %Input %input, 3
  %masked = and i32 %flags, %mask
  %flags.wanted = extractvalue %Input %input, 4
  %same.flags = icmp eq i32 %masked, %flags.wanted
  %same.type = and i1 %same.elements, %native
  %same.form = and i1 %same.rank, %same.flags
  %same = and i1 %same.type, %same.form
  br i1 %same, label %describe, label %differs
describe:
  %data = extractvalue %Array %own, 1
  store ptr %data, ptr %words
  %owner = getelementptr i8, ptr %arg, i64 1
  %owner.to = getelementptr i64, ptr %words, i64 1
  store ptr %owner, ptr %owner.to
  %length = shl i64 %rank, 3
  %shape = extractvalue %Array %own, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %shape.to, ptr %shape, i64 %length, i1 false)
  %strides.to = getelementptr i64, ptr %shape.to, i64 %rank
  %strides = extractvalue %Array %own, 4
  call void @llvm.memcpy.p0.p0.i64(ptr %strides.to, ptr %strides, i64 %length, i1 false)
  %after = getelementptr i64, ptr %strides.to, i64 %rank
  ret ptr %after
differs:
  ret ptr null
}

; %exit has the number of its values, and then a %Result for each.
define internal ptr @pack(i64 %status, ptr %exit, ptr %words) nounwind {
entry:
  %count = load i64, ptr %exit
  %rows = getelementptr i64, ptr %exit, i64 1
  %size = add i64 %count, 1
  %tuple = call ptr @PyTuple_New(i64 %size)
  %none = icmp eq ptr %tuple, null
  br i1 %none, label %failed, label %begin
begin:
  %first = call ptr @PyLong_FromLongLong(i64 %status)
  br label %next
next:
  %n = phi i64 [0, %begin], [%following, %box]
  %at = phi ptr [%words, %begin], [%after, %box]
  %item = phi ptr [%first, %begin], [%boxed, %box]
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %n, ptr %item)
  %more = icmp ult i64 %n, %count
  br i1 %more, label %box, label %done
box:
  %row = getelementptr %Result, ptr %rows, i64 %n
  %result = load %Result, ptr %row
  %boxed = call ptr @box(%Result %result, ptr %at)
  %rank = extractvalue %Result %result, 1
  %axes = call i64 @llvm.smax.i64(i64 %rank, i64 0)
  %pairs = add i64 %axes, 1
  %after = getelementptr [2 x i64], ptr %at, i64 %pairs
  %following = add i64 %n, 1
  br label %next
done:
  %error = call ptr @PyErr_Occurred()
  %is.whole = icmp eq ptr %error, null
  br i1 %is.whole, label %whole, label %failed
whole:
  ret ptr %tuple
failed:
  call void @Py_DecRef(ptr %tuple)
  ret ptr null
}

define internal ptr @box(%Result %result, ptr %words) nounwind {
entry:
  %dtype = extractvalue %Result %result, 0
  %rank = extractvalue %Result %result, 1
  %is.number = icmp slt i64 %rank, 0
  br i1 %is.number, label %number, label %owner
number:
  %scalar = call ptr @PyArray_Scalar(ptr %words, ptr %dtype, ptr null)
  ret ptr %scalar
owner:
  %owner.at = getelementptr i64, ptr %words, i64 1
  %tagged = load ptr, ptr %owner.at
  %address = ptrtoint ptr %tagged to i64
  %is.python = trunc i64 %address to i1
  br i1 %is.python, label %argument, label %block
argument:
  %object = getelementptr i8, ptr %tagged, i64 -1
  call void @Py_IncRef(ptr %object)
  %flags.at = getelementptr %Array, ptr %object, i64 0, i32 7
  %flags = load i32, ptr %flags.at
  %inherited = and i32 %flags, 1024  ; writeable
  %as.owner = extractvalue %Result %result, 2
  switch i64 %as.owner, label %view [i64 1, label %itself  i64 2, label %compare]
compare:
  %is.owner = call i1 @describes(ptr %words, i64 %rank, ptr %dtype, ptr %object)
  br i1 %is.owner, label %itself, label %view
itself:
  ret ptr %object
block:
  %capsule = call ptr @PyCapsule_New(ptr %tagged, ptr null, ptr @drop)
  br label %view
view:
  %base = phi ptr [%object, %argument], [%object, %compare], [%capsule, %block]
  %writeable = phi i32 [%inherited, %argument], [%inherited, %compare], [1024, %block]
  %data = load ptr, ptr %words
  %shape = getelementptr i64, ptr %words, i64 2
  %strides = getelementptr i64, ptr %shape, i64 %rank
  %ndim = trunc i64 %rank to i32
  call void @Py_IncRef(ptr %dtype)
  %array = call ptr @PyArray_NewFromDescr(ptr @array_type, ptr %dtype, i32 %ndim, ptr %shape, ptr %strides, ptr %data, i32 %writeable, ptr null)
  %none = icmp eq ptr %array, null
  br i1 %none, label %failed, label %own
own:
  call i32 @PyArray_SetBaseObject(ptr %array, ptr %base)
  ret ptr %array
failed:
  call void @Py_DecRef(ptr %base)
  ret ptr null
}

; Whether the words have the array's own address, shape and strides.
define internal i1 @describes(ptr %words, i64 %rank, ptr %dtype, ptr %array) nounwind {
entry:
  %own = load %Array, ptr %array
  %data = load ptr, ptr %words
  %own.data = extractvalue %Array %own, 1
  %same.data = icmp eq ptr %data, %own.data
  %ndim = extractvalue %Array %own, 2
  %axes = zext i32 %ndim to i64
  %same.rank = icmp eq i64 %axes, %rank
  %own.dtype = extractvalue %Array %own, 6
  %same.dtype = icmp eq ptr %dtype, %own.dtype
  %same.form = and i1 %same.rank, %same.dtype
  %same = and i1 %same.data, %same.form
  br i1 %same, label %compare, label %differs
compare:
  %length = shl i64 %rank, 3
  %shape = getelementptr i64, ptr %words, i64 2
  %own.shape = extractvalue %Array %own, 3
  %by.shape = call i32 @memcmp(ptr %shape, ptr %own.shape, i64 %length)
  %strides = getelementptr i64, ptr %shape, i64 %rank
  %own.strides = extractvalue %Array %own, 4
  %by.strides = call i32 @memcmp(ptr %strides, ptr %own.strides, i64 %length)
  %order = or i32 %by.shape, %by.strides
  %equal = icmp eq i32 %order, 0
  ret i1 %equal
differs:
  ret i1 false
}

define internal void @drop(ptr %capsule) nounwind {
  %block = call ptr @PyCapsule_GetPointer(ptr %capsule, ptr null)
  call void @heap.release(ptr %block)
  ret void
}

; The first poll gives up the GIL. Later ones take it for long enough to run signal handlers.
define i32 @autotune_poll(ptr %host) nounwind {
entry:
  %state = load ptr, ptr %host
  %held = icmp eq ptr %state, null
  br i1 %held, label %release, label %look
look:
  call void @PyEval_RestoreThread(ptr %state)
  %raised = call i32 @PyErr_CheckSignals()
  br label %release
release:
  %status = phi i32 [0, %entry], [%raised, %look]
  %saved = call ptr @PyEval_SaveThread()
  store ptr %saved, ptr %host
  ret i32 %status
}

; Call a Python function on the address of a record. It gives its integer, or -1 if it has raised.
; A callback of ctypes would swallow an exception, such as a Ctrl-C that has been waiting.
define internal i64 @call.python(ptr %host, ptr %function, ptr %record) nounwind {
entry:
  %state = load ptr, ptr %host
  %held = icmp eq ptr %state, null
  br i1 %held, label %begin, label %retake
retake:
  call void @PyEval_RestoreThread(ptr %state)
  store ptr null, ptr %host
  br label %begin
begin:
  %arguments = call ptr @PyTuple_New(i64 1)
  %none = icmp eq ptr %arguments, null
  br i1 %none, label %failed, label %call
call:
  %address = ptrtoint ptr %record to i64
  %boxed = call ptr @PyLong_FromLongLong(i64 %address)
  call i32 @PyTuple_SetItem(ptr %arguments, i64 0, ptr %boxed)
  %result = call ptr @PyObject_CallObject(ptr %function, ptr %arguments)
  call void @Py_DecRef(ptr %arguments)
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %failed, label %unbox
unbox:
  %number = call i64 @PyLong_AsLongLong(ptr %result)
  call void @Py_DecRef(ptr %result)
  br i1 %held, label %done, label %release
release:
  call i32 @autotune_poll(ptr %host)
  br label %done
done:
  ret i64 %number
failed:
  ret i64 -1
}

; Run the site's kernel for this key. Python is asked about a key that is new.
define i32 @autotune_region(ptr %host, i64 %site, ptr %key, ptr %operands) nounwind {
entry:
  %question = alloca { i64, ptr, ptr }
  %plan.at = getelementptr %Host, ptr %host, i64 0, i32 1
  %plan = load ptr, ptr %plan.at
  %fields = load %Plan, ptr %plan
  %sites = extractvalue %Plan %fields, 1
  %head = getelementptr ptr, ptr %sites, i64 %site
  br label %next
next:
  %link = phi ptr [%head, %entry], [%candidate, %compare], [%candidate, %constant]
  %candidate = load atomic ptr, ptr %link acquire, align 8
  %ends = icmp eq ptr %candidate, null
  br i1 %ends, label %ask, label %compare
compare:
  %known = load %Kernel, ptr %candidate
  %bytes = extractvalue %Kernel %known, 2
  %own = extractvalue %Kernel %known, 3
  %order = call i32 @memcmp(ptr %key, ptr %own, i64 %bytes)
  %same = icmp eq i32 %order, 0
  %constants = extractvalue %Kernel %known, 7
  br i1 %same, label %constants.left, label %next
constants.left:
  ; Each has the number of an operand and the address that it must have, and -1 ends them.
  %pair = phi ptr [%constants, %compare], [%pair.next, %constant]
  %which = load i64, ptr %pair
  %all.there = icmp slt i64 %which, 0
  br i1 %all.there, label %found, label %constant
constant:
  %wanted.at = getelementptr i64, ptr %pair, i64 1
  %wanted = load volatile i64, ptr %wanted.at
  %given.at = getelementptr i64, ptr %operands, i64 %which
  %given = load i64, ptr %given.at
  %pair.next = getelementptr i64, ptr %pair, i64 2
  %is.there = icmp eq i64 %given, %wanted
  br i1 %is.there, label %constants.left, label %next
ask:
  %resolve = extractvalue %Plan %fields, 2
  %with.site = insertvalue { i64, ptr, ptr } poison, i64 %site, 0
  %with.key = insertvalue { i64, ptr, ptr } %with.site, ptr %key, 1
  %with.operands = insertvalue { i64, ptr, ptr } %with.key, ptr %operands, 2
  store { i64, ptr, ptr } %with.operands, ptr %question
  %answer = call i64 @call.python(ptr %host, ptr %resolve, ptr %question)
  %made = inttoptr i64 %answer to ptr
  %raised = icmp eq i64 %answer, -1
  br i1 %raised, label %failed, label %found
found:
  %chosen = phi ptr [%candidate, %constants.left], [%made, %ask]
  %kernel = load %Kernel, ptr %chosen
  %code = extractvalue %Kernel %kernel, 1
  %count = extractvalue %Kernel %kernel, 4
  %table = extractvalue %Kernel %kernel, 5
  %arguments = alloca ptr, i64 %count
  %refused = icmp eq ptr %code, null
  br i1 %refused, label %declined, label %pick
pick:
  ; Each argument has the number of an operand, or else -1 and its own value.
  %n = phi i64 [0, %found], [%following, %pick]
  %number.at = getelementptr [2 x i64], ptr %table, i64 %n
  %number = load i64, ptr %number.at
  %value.at = getelementptr i64, ptr %number.at, i64 1
  %operand.at = getelementptr ptr, ptr %operands, i64 %number
  %is.value = icmp slt i64 %number, 0
  %from = select i1 %is.value, ptr %value.at, ptr %operand.at
  %argument = load ptr, ptr %from
  %to = getelementptr ptr, ptr %arguments, i64 %n
  store ptr %argument, ptr %to
  %following = add i64 %n, 1
  %more = icmp ult i64 %following, %count
  br i1 %more, label %pick, label %run
run:
  %kind = extractvalue %Kernel %kernel, 6
  %is.python = trunc i64 %kind to i1
  br i1 %is.python, label %in.python, label %native
in.python:
  %outcome = call i64 @call.python(ptr %host, ptr %code, ptr %arguments)
  switch i64 %outcome, label %declined [i64 0, label %ran  i64 -1, label %failed]
native:
  ; A kernel that fails has written nothing, so the statements can still run inline.
  %status = call i32 %code(ptr %arguments)
  %done = icmp eq i32 %status, 0
  br i1 %done, label %ran, label %declined
ran:
  ret i32 0
declined:
  ret i32 1
failed:
  ret i32 -1
}
