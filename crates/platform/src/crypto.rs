//! Random bytes, new secrets, and the hashes under which secrets are stored.

use aws_lc_rs::digest;

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a random source");
    bytes
}

/// Generates a random secret. Its prefix lets secret scanners recognize a leaked token.
pub fn new_secret() -> String {
    format!("furrow_{}", hex::encode(random::<32>()))
}

pub fn sha256(secret: &str) -> Vec<u8> {
    digest::digest(&digest::SHA256, secret.as_bytes()).as_ref().to_vec()
}
