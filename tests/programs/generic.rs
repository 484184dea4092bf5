//! Spends its time in a trait's method, and in a generic function on another thread.

mod grid {
    use std::hint::black_box;

    pub struct Grid(pub u64);

    pub trait Relax {
        fn relax(&self) -> u64;
    }

    impl Relax for Grid {
        #[inline(never)]
        fn relax(&self) -> u64 {
            (0..self.0).fold(1, |product, step| black_box(product ^ step))
        }
    }

    #[inline(never)]
    pub fn sum<T: Into<u64>>(steps: T) -> u64 {
        (0..steps.into()).fold(0, |sum, step| black_box(sum + step))
    }
}

use grid::Relax;
use std::hint::black_box;

fn main() {
    black_box(std::thread::spawn(|| black_box(grid::sum(black_box(200_000_000u32)))).join().unwrap());
    black_box(grid::Grid(black_box(200_000_000)).relax());
}
