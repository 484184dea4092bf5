//! The interpreter's functions that timing its calls takes.

use crate::binding::{Import, find};
use crate::loader::LinkMap;
use core::ffi::{c_char, c_int};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

/// A `PyObject *`, or any other of the interpreter's pointers.
pub type Object = usize;
pub type Evaluator = extern "C" fn(Object, Object, c_int) -> Object;
pub type AuditHook = extern "C" fn(*const c_char, Object, usize) -> c_int;

macro_rules! imports {
    ($($name:ident = $symbol:literal: $signature:ty;)+) => {
        $(
            // SAFETY: that is its signature in every version that has it.
            pub static $name: Import<$signature> = unsafe { Import::new($symbol) };
        )+

        pub fn bind(file: &LinkMap) {
            $($name.bind(file);)+
            NONE.store(find(file, c"_Py_NoneStruct").unwrap_or(0), Relaxed);
        }
    };
}

pub static NONE: AtomicUsize = AtomicUsize::new(0);

imports! {
    ADD_AUDIT_HOOK = c"PySys_AddAuditHook": extern "C" fn(AuditHook, usize) -> c_int;
    CLEAR_ERROR = c"PyErr_Clear": extern "C" fn();
    FROM_SYS = c"PySys_GetObject": extern "C" fn(*const c_char) -> Object;
    ATTRIBUTE = c"PyObject_GetAttrString": extern "C" fn(Object, *const c_char) -> Object;
    TO_INTEGER = c"PyLong_AsSize_t": extern "C" fn(Object) -> usize;
    CALL_METHOD = c"PyObject_CallMethod": unsafe extern "C" fn(Object, *const c_char, *const c_char, ...) -> Object;
    NEW_FUNCTION = c"PyCMethod_New": extern "C" fn(usize, Object, Object, Object) -> Object;
    CURRENT_INTERPRETER = c"PyInterpreterState_Get": extern "C" fn() -> Object;
    MAIN_INTERPRETER = c"PyInterpreterState_Main": extern "C" fn() -> Object;
    EVALUATE = c"_PyEval_EvalFrameDefault": Evaluator;
    GET_EVALUATOR = c"_PyInterpreterState_GetEvalFrameFunc": extern "C" fn(Object) -> usize;
    SET_EVALUATOR = c"_PyInterpreterState_SetEvalFrameFunc": extern "C" fn(Object, Evaluator);
    // These three were renamed in 3.12.
    OLD_RESERVE_EXTRA = c"_PyEval_RequestCodeExtraIndex": extern "C" fn(usize) -> isize;
    OLD_GET_EXTRA = c"_PyCode_GetExtra": extern "C" fn(Object, isize, &mut usize) -> c_int;
    OLD_SET_EXTRA = c"_PyCode_SetExtra": extern "C" fn(Object, isize, usize) -> c_int;
    RESERVE_EXTRA = c"PyUnstable_Eval_RequestCodeExtraIndex": extern "C" fn(usize) -> isize;
    GET_EXTRA = c"PyUnstable_Code_GetExtra": extern "C" fn(Object, isize, &mut usize) -> c_int;
    SET_EXTRA = c"PyUnstable_Code_SetExtra": extern "C" fn(Object, isize, usize) -> c_int;
}
