//! POSIX threads: their starts and ends, and the calls in which they wait for each other.

#[cfg(feature = "std")]
mod decoder;
#[cfg(feature = "std")]
pub(crate) use decoder::ThreadDecoder;

use crate::Switch;
use core::ffi::CStr;

/// The value is the new thread's serial number, and at the end its `pthread_t`, or zero if there is no thread.
pub const CREATE: u16 = WAITS.len() as u16;
/// A thread's life. The value is its serial number.
pub const LIFE: u16 = CREATE + 1;

/// Operations are indices into this. The value is the first argument, and at the end 1 if the call failed.
pub const WAITS: &[(&CStr, Switch)] = &[
    (c"pthread_join", Switch::Joins),
    (c"pthread_timedjoin_np", Switch::Joins),
    (c"pthread_clockjoin_np", Switch::Joins),
    (c"pthread_barrier_wait", Switch::Barriers),
    (c"pthread_cond_wait", Switch::ConditionWaits),
    (c"pthread_cond_timedwait", Switch::ConditionWaits),
    (c"pthread_cond_clockwait", Switch::ConditionWaits),
    (c"pthread_cond_signal", Switch::ConditionWaits),
    (c"pthread_cond_broadcast", Switch::ConditionWaits),
    (c"pthread_mutex_lock", Switch::MutexLocks),
    (c"pthread_mutex_trylock", Switch::MutexLocks),
    (c"pthread_mutex_timedlock", Switch::MutexLocks),
    (c"pthread_mutex_clocklock", Switch::MutexLocks),
    (c"pthread_mutex_unlock", Switch::MutexLocks),
    (c"pthread_rwlock_rdlock", Switch::ReadWriteLocks),
    (c"pthread_rwlock_wrlock", Switch::ReadWriteLocks),
    (c"pthread_rwlock_tryrdlock", Switch::ReadWriteLocks),
    (c"pthread_rwlock_trywrlock", Switch::ReadWriteLocks),
    (c"pthread_rwlock_timedrdlock", Switch::ReadWriteLocks),
    (c"pthread_rwlock_timedwrlock", Switch::ReadWriteLocks),
    (c"pthread_rwlock_clockrdlock", Switch::ReadWriteLocks),
    (c"pthread_rwlock_clockwrlock", Switch::ReadWriteLocks),
    (c"pthread_rwlock_unlock", Switch::ReadWriteLocks),
    (c"pthread_spin_lock", Switch::SpinLocks),
    (c"pthread_spin_trylock", Switch::SpinLocks),
    (c"pthread_spin_unlock", Switch::SpinLocks),
];
