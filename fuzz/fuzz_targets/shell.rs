#![no_main]
rollbook_fuzz::fuzz_binary!();
