//! The fuzz targets work. `fuzz/README.md` says how to fuzz with them.

#[test]
fn every_fuzz_target_has_seeds_that_reach_its_properties_and_pass_them() {
    let fuzz = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz");
    let list = |folder: std::path::PathBuf| folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let manifest = std::fs::read_to_string(fuzz.join("Cargo.toml")).unwrap();
    for binary in list(fuzz.join("fuzz_targets")) {
        let target = binary.file_stem().unwrap().to_str().unwrap();
        assert!(manifest.contains(&format!("fuzz_targets/{target}.rs")), "{target} is not in fuzz/Cargo.toml");
        let seeds = Vec::from_iter(list(fuzz.join("seeds").join(target)));
        let is_refused = |seed: &&_| !rollbook_tests::fuzz::run(target, &std::fs::read(seed).unwrap());
        let refused = Vec::from_iter(seeds.iter().filter(is_refused));
        assert!(!seeds.is_empty() && refused.is_empty(), "these seeds of {target} test too little: {refused:?}");
    }
}
