#![no_main]

#[path = "../checks.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    checks::read_trace(bytes);
});

libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], len: usize, most: usize, seed: u32| {
    if seed.is_multiple_of(8) {
        return libfuzzer_sys::fuzzer_mutate(bytes, len, most);
    }
    // Within the compressed blocks, and at the same length, so that the packets around still fit.
    let mut fields = checks::inflated(&bytes[..len]);
    let start = (seed / 8) as usize % fields.len().max(1);
    let end = fields.len().min(start + 24);
    if start < end {
        libfuzzer_sys::fuzzer_mutate(&mut fields[start..end], end - start, end - start);
    }
    let mutated = checks::deflated(&fields);
    let len = mutated.len().min(most);
    bytes[..len].copy_from_slice(&mutated[..len]);
    len
});
