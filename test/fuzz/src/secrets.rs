//! Any text, through the scrubber: alone, and as iodata around a secret that has to go.

#![no_main]

use ferrotrace_format::{Scrubber, SecretNames, Term, external};

const SECRET: &str = "Zq7#Kv2!Xw9@Lm4$";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut scrubber = Scrubber::new(SecretNames::new(vec!["pin".into()], true)).unwrap();
    let text = String::from_utf8_lossy(bytes).into_owned();
    let mut scrubbed = text.clone();
    scrubber.scrub_text(&mut scrubbed);
    assert!(scrubbed == text || scrubbed.contains("<redacted>"));

    let binary = |bytes: &[u8]| Term::Binary(bytes.into());
    let (before, after) = bytes.split_at(bytes.len() / 2);
    let term = Term::Tuple(vec![
        Term::Map(vec![(Term::atom("token"), binary(SECRET.as_bytes()))]),
        Term::List(bytes.split(|&byte| byte == 0).map(binary).collect()),
        binary(&[before, SECRET.as_bytes(), after].concat()),
    ]);
    let mut written = Vec::new();
    external::write(&scrubber.scrub_term(&term), &mut written);
    assert!(!written.windows(SECRET.len()).any(|window| window == SECRET.as_bytes()));
});
