//! Mounts that only this process and its descendants see.

use std::ffi::{CString, c_int, c_ulong};
use std::os::fd::AsRawFd;
use std::{fs, io};

fn check(result: c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn mount(source: &str, target: &str, flags: c_ulong) -> io::Result<()> {
    let (source, target) = (CString::new(source)?, CString::new(target)?);
    // SAFETY: all are C strings. The type counts only for a new file system.
    check(unsafe { libc::mount(source.as_ptr(), target.as_ptr(), c"tmpfs".as_ptr(), flags, std::ptr::null()) })
}

/// The user stays the same. Whoever may do without a user namespace does, and so keeps the right to perf and ptrace.
pub fn enter() -> io::Result<()> {
    // SAFETY: these touch no memory.
    unsafe {
        if libc::unshare(libc::CLONE_NEWNS) != 0 {
            let (user, group) = (libc::geteuid(), libc::getegid());
            check(libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS))?;
            fs::write("/proc/self/setgroups", "deny")?;
            fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
            fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
        }
    }
    mount("none", "/", libc::MS_REC | libc::MS_PRIVATE)
}

/// Puts a writable folder in the place of `folder`, with only the `kept` parts of the real one.
pub fn replace(folder: &str, kept: &[&str]) -> io::Result<()> {
    let real = fs::File::open(folder)?;
    mount("none", folder, 0)?;
    for part in kept {
        let target = format!("{folder}/{part}");
        fs::create_dir_all(&target)?;
        mount(&format!("/proc/self/fd/{}/{part}", real.as_raw_fd()), &target, libc::MS_BIND | libc::MS_REC)?;
    }
    Ok(())
}
