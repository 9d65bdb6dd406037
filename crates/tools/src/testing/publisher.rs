//! Makes signed releases, as the makers of engines and providers do.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use aws_lc_rs::digest;
use pgp::composed::{DetachedSignature, KeyType, SecretKeyParamsBuilder, SignedPublicKey, SignedSecretKey};
use pgp::crypto::hash::HashAlgorithm;
use pgp::ser::Serialize;
use pgp::types::Password;
use zip::write::SimpleFileOptions;

pub struct Publisher(SignedSecretKey);

impl Publisher {
    pub fn generate() -> Self {
        let mut params = SecretKeyParamsBuilder::default();
        params.key_type(KeyType::Ed25519Legacy).can_sign(true).primary_user_id("Test releases".into());
        Self(params.build().unwrap().generate(rand::thread_rng()).unwrap())
    }

    pub fn public_key(&self) -> String {
        SignedPublicKey::from(self.0.clone()).to_armored_string(Default::default()).unwrap()
    }

    /// Writes a zip with one program in it, a list with its checksum, and that list's signature. Returns the checksum.
    pub fn publish(&self, folder: &Path, [archive, sums, signature]: [&str; 3], program: &str, bytes: &[u8]) -> String {
        fs::create_dir_all(folder).unwrap();
        let mut zip = zip::ZipWriter::new(File::create(folder.join(archive)).unwrap());
        let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        zip.start_file(program, options.unix_permissions(0o755)).unwrap();
        zip.write_all(bytes).unwrap();
        zip.finish().unwrap();

        let checksum = hex::encode(digest::digest(&digest::SHA256, &fs::read(folder.join(archive)).unwrap()));
        let list = format!("{}  another.zip\n{checksum}  {archive}\n", "0".repeat(64));
        let (key, hash) = (&self.0.primary_key, HashAlgorithm::Sha256);
        let signed =
            DetachedSignature::sign_binary_data(rand::thread_rng(), key, &Password::empty(), hash, list.as_bytes());
        fs::write(folder.join(sums), list).unwrap();
        fs::write(folder.join(signature), signed.unwrap().to_bytes().unwrap()).unwrap();
        checksum
    }
}
