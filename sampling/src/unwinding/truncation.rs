//! Keeps us alive if a file that we have mapped is cut short, as by `cp` over a program that has just run.

use libc::{c_int, c_void, siginfo_t};

/// From now on, what has gone from a mapped file reads as zeroes, which its parser takes for damage.
pub fn read_lost_pages_as_zeroes() {
    // SAFETY: zeroes are a valid `sigaction`, and the handler makes only system calls.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = replace_page as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}

extern "C" fn replace_page(signal: c_int, info: *mut siginfo_t, _context: *mut c_void) {
    let page = rustix::param::page_size();
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: the kernel has filled in `info`. The page that is replaced has nothing behind it any more.
    unsafe {
        let start = (*info).si_addr().map_addr(|address| address / page * page);
        if (*info).si_code != libc::BUS_ADRERR || libc::mmap(start, page, libc::PROT_READ, flags, -1, 0) != start {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

#[test]
fn a_file_that_shrinks_under_its_mapping_ends_in_zeroes() {
    use std::io::Write;
    let mut file = std::fs::File::from(rustix::fs::memfd_create("shrinks", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
    file.write_all(&[7; 1 << 16]).unwrap();
    let mapped = omnitrace_elf::MappedFile::map(&file).unwrap();
    read_lost_pages_as_zeroes();
    file.set_len(1 << 15).unwrap();
    assert_eq!([mapped[100], mapped[50_000]], [7, 0]);
}
