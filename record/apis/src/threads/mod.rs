//! POSIX threads: their starts and ends, and the calls in which they wait for each other.

#[cfg(feature = "std")]
mod decoder;
#[cfg(feature = "std")]
pub(crate) use decoder::{ThreadDecoder, name};

use crate::Switch;
use core::ffi::CStr;
use omnitrace_events::Role;

/// The value is the new thread's serial number, and at the end its `pthread_t`, or zero if there is no thread.
pub const CREATE: u16 = WAITS.len() as u16;
/// A thread's life. The value is its serial number.
pub const LIFE: u16 = CREATE + 1;

/// Operations are indices into this. The value is the first argument, and at the end 1 if the call failed.
pub const WAITS: &[(&CStr, Switch, Role)] = &[
    (c"pthread_join", Switch::Joins, Role::Join),
    (c"pthread_timedjoin_np", Switch::Joins, Role::Join),
    (c"pthread_clockjoin_np", Switch::Joins, Role::Join),
    (c"pthread_barrier_wait", Switch::Barriers, Role::Barrier),
    (c"pthread_cond_wait", Switch::ConditionWaits, Role::Acquire),
    (c"pthread_cond_timedwait", Switch::ConditionWaits, Role::Acquire),
    (c"pthread_cond_clockwait", Switch::ConditionWaits, Role::Acquire),
    (c"pthread_cond_signal", Switch::ConditionWaits, Role::ReleaseAtBegin),
    (c"pthread_cond_broadcast", Switch::ConditionWaits, Role::ReleaseAtBegin),
    (c"pthread_mutex_lock", Switch::MutexLocks, Role::AcquireMutex),
    (c"pthread_mutex_trylock", Switch::MutexLocks, Role::Plain),
    (c"pthread_mutex_timedlock", Switch::MutexLocks, Role::AcquireMutex),
    (c"pthread_mutex_clocklock", Switch::MutexLocks, Role::AcquireMutex),
    (c"pthread_mutex_unlock", Switch::MutexLocks, Role::ReleaseAtBegin),
    (c"pthread_rwlock_rdlock", Switch::ReadWriteLocks, Role::Acquire),
    (c"pthread_rwlock_wrlock", Switch::ReadWriteLocks, Role::Acquire),
    (c"pthread_rwlock_tryrdlock", Switch::ReadWriteLocks, Role::Plain),
    (c"pthread_rwlock_trywrlock", Switch::ReadWriteLocks, Role::Plain),
    (c"pthread_rwlock_timedrdlock", Switch::ReadWriteLocks, Role::Acquire),
    (c"pthread_rwlock_timedwrlock", Switch::ReadWriteLocks, Role::Acquire),
    (c"pthread_rwlock_clockrdlock", Switch::ReadWriteLocks, Role::Acquire),
    (c"pthread_rwlock_clockwrlock", Switch::ReadWriteLocks, Role::Acquire),
    (c"pthread_rwlock_unlock", Switch::ReadWriteLocks, Role::ReleaseAtBegin),
    (c"pthread_spin_lock", Switch::SpinLocks, Role::Acquire),
    (c"pthread_spin_trylock", Switch::SpinLocks, Role::Plain),
    (c"pthread_spin_unlock", Switch::SpinLocks, Role::ReleaseAtBegin),
];

/// Whether a call with this operation can be decoded without any other. Threads' creations, lives and joins cannot.
pub fn stands_alone(operation: u16) -> bool {
    WAITS.get(usize::from(operation)).is_some_and(|wait| wait.1 != Switch::Joins)
}
