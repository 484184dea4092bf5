//! The functions of other libraries that tracing CUDA takes. Those of CUDA and CUPTI return zero for success.

use super::calls::Callback;
use crate::binding::{Import, find};
use crate::loader::LinkMap;
use core::ffi::{CStr, c_char};

/// Declares each function, and a function that binds them all to one file and says whether it has them all.
macro_rules! imports {
    ($bind:ident: $($constant:ident = $name:literal ($($parameter:ty),*) -> $result:ty;)*) => {
        // SAFETY: those are the signatures in the libraries' headers.
        $(pub static $constant: Import<extern "C" fn($($parameter),*) -> $result> = unsafe { Import::new($name) };)*

        pub fn $bind(file: &LinkMap) -> bool {
            $($constant.bind(file);)*
            $($constant.get().is_some())&&*
        }
    };
}

pub type Request = extern "C" fn(&mut *mut u8, &mut usize, &mut usize);
pub type Complete = extern "C" fn(usize, u32, *mut u8, usize, usize);

imports! { bind_cupti:
    VERSION = c"cuptiGetVersion"(&mut u32) -> u32;
    DESCRIBE = c"cuptiGetResultString"(u32, &mut *const c_char) -> u32;
    SUBSCRIBE = c"cuptiSubscribe"(&mut usize, Callback, usize) -> u32;
    UNSUBSCRIBE = c"cuptiUnsubscribe"(usize) -> u32;
    CALLBACK_NAME = c"cuptiGetCallbackName"(u32, u32, &mut *const c_char) -> u32;
    ENABLE_CALLBACK = c"cuptiEnableCallback"(u32, usize, u32, u32) -> u32;
    SET_CLOCK = c"cuptiActivityRegisterTimestampCallback"(extern "C" fn() -> u64) -> u32;
    SET_BUFFERS = c"cuptiActivityRegisterCallbacks"(Request, Complete) -> u32;
    ENABLE_KIND = c"cuptiActivityEnable"(u32) -> u32;
    DISABLE_KIND = c"cuptiActivityDisable"(u32) -> u32;
    FLUSH = c"cuptiActivityFlushAll"(u32) -> u32;
    NEXT_RECORD = c"cuptiActivityGetNextRecord"(*mut u8, usize, &mut *mut u8) -> u32;
    DROPPED = c"cuptiActivityGetNumDroppedRecords"(usize, u32, &mut usize) -> u32;
}

imports! { bind_driver:
    DRIVER_VERSION = c"cuDriverGetVersion"(&mut u32) -> u32;
    DEVICE_COUNT = c"cuDeviceGetCount"(&mut u32) -> u32;
    DEVICE_ATTRIBUTE = c"cuDeviceGetAttribute"(&mut u32, u32, u32) -> u32;
}

imports! { bind_libc:
    ENVIRONMENT = c"getenv"(*const c_char) -> *const c_char;
    AT_EXIT = c"__cxa_atexit"(extern "C" fn(), usize, usize) -> i32;
}

// Before glibc 2.34 these two are libraries of their own, which the driver needs.
imports! { bind_libdl:
    OPEN = c"dlopen"(*const c_char, i32) -> Option<&'static LinkMap>;
    OPEN_ERROR = c"dlerror"() -> *const c_char;
}

imports! { bind_libpthread:
    CREATE_THREAD = c"pthread_create"(&mut usize, usize, extern "C" fn(usize) -> usize, usize) -> i32;
}

/// Binds all but CUPTI's. The markers tell the real libraries from those that wrap some of their functions.
pub fn bind_others(files: impl Iterator<Item = &'static LinkMap> + Clone) -> bool {
    let bind =
        |marker: &CStr, bind: fn(&LinkMap) -> bool| files.clone().filter(|file| find(file, marker).is_some()).any(bind);
    bind(c"cuGetExportTable", bind_driver)
        && bind(c"gnu_get_libc_version", bind_libc)
        && bind(c"dlinfo", bind_libdl)
        && bind(c"pthread_create", bind_libpthread)
}
