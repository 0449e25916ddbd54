// Calls getppid once from a known chain of Rust functions.
// build: -Cdebuginfo=1
// build v0: -Csymbol-mangling-version=v0

use std::hint::black_box;

mod shapes {
    #[inline(never)]
    pub fn area() -> u32 {
        super::black_box(std::os::unix::process::parent_id()) / 2
    }
}

#[inline(never)]
fn measure() -> u32 {
    black_box(shapes::area()) / 2
}

fn main() {
    black_box(measure());
}
