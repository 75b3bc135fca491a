#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sigcast_fuzz::messages(input));
