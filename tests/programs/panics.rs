//! Panics unwind through probed frames, on another thread.

#[inline(never)]
fn checked(value: u32) -> u32 {
    assert!(!value.is_multiple_of(10));
    value
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    let sum = || (0..100).filter_map(|value| std::panic::catch_unwind(|| checked(std::hint::black_box(value))).ok()).sum::<u32>();
    println!("{}", std::thread::spawn(sum).join().unwrap());
}
