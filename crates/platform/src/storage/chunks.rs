//! The format of a blob: a header, then authenticated chunks that can be written and read as a stream.
//!
//! A chunk's nonce holds its number and whether it is the last, so reordering and truncation are noticed.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use bytes::{Buf, Bytes, BytesMut};

use super::keys::Key;

const HEADER: &[u8] = b"FURROW\x00\x01";
const PLAIN_BYTES: usize = 64 << 10;
const SEALED_BYTES: usize = PLAIN_BYTES + 16;

#[derive(Debug, thiserror::Error)]
#[error("it is damaged or cut short")]
pub(super) struct Damaged;

struct Cipher {
    key: LessSafeKey,
    next: u64,
    pending: BytesMut,
}

impl Cipher {
    fn new(key: &Key) -> Self {
        let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).expect("the key has the right length"));
        Self { key, next: 0, pending: BytesMut::new() }
    }

    /// Takes the next chunk of `size` bytes, with its nonce and whether it is the last. A chunk that may turn out to be
    /// the last is held back until `end` is set.
    fn take(&mut self, size: usize, end: bool) -> Option<(BytesMut, Nonce, bool)> {
        let last = self.pending.len() <= size;
        if last && !end {
            return None;
        }
        let mut nonce = [0; 12];
        nonce[3..11].copy_from_slice(&self.next.to_be_bytes());
        nonce[11] = last.into();
        self.next += 1;
        Some((self.pending.split_to(size.min(self.pending.len())), Nonce::assume_unique_for_key(nonce), last))
    }
}

pub(super) struct Sealer(Cipher);

impl Sealer {
    pub(super) fn new(key: &Key) -> Self {
        Self(Cipher::new(key))
    }

    /// Takes more of the content, or `None` at its end, and returns what can be written so far.
    pub(super) fn feed(&mut self, plain: Option<&[u8]>) -> Bytes {
        self.0.pending.extend_from_slice(plain.unwrap_or_default());
        let mut sealed = BytesMut::new();
        while let Some((mut chunk, nonce, last)) = self.0.take(PLAIN_BYTES, plain.is_none()) {
            if self.0.next == 1 {
                sealed.extend_from_slice(HEADER);
            }
            let tag = self.0.key.seal_in_place_separate_tag(nonce, Aad::from(HEADER), &mut chunk);
            sealed.extend_from_slice(&chunk);
            sealed.extend_from_slice(tag.expect("a chunk is far below the cipher's limit").as_ref());
            if last {
                break;
            }
        }
        sealed.freeze()
    }
}

pub(super) struct Opener {
    cipher: Cipher,
    past_header: bool,
}

impl Opener {
    pub(super) fn new(key: &Key) -> Self {
        Self { cipher: Cipher::new(key), past_header: false }
    }

    /// Takes more of the blob, or `None` at its end, and returns the content that has been authenticated so far.
    pub(super) fn feed(&mut self, sealed: Option<&[u8]>) -> Result<Bytes, Damaged> {
        let pending = &mut self.cipher.pending;
        pending.extend_from_slice(sealed.unwrap_or_default());
        if !self.past_header && pending.starts_with(HEADER) {
            pending.advance(HEADER.len());
            self.past_header = true;
        } else if !self.past_header {
            return if sealed.is_some() && pending.len() < HEADER.len() { Ok(Bytes::new()) } else { Err(Damaged) };
        }
        let mut plain = BytesMut::new();
        while let Some((mut chunk, nonce, last)) = self.cipher.take(SEALED_BYTES, sealed.is_none()) {
            let opened = self.cipher.key.open_in_place(nonce, Aad::from(HEADER), &mut chunk).map_err(|_| Damaged)?;
            plain.extend_from_slice(opened);
            if last {
                break;
            }
        }
        Ok(plain.freeze())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn seal(plain: &[u8], step: usize) -> Vec<u8> {
        let mut sealer = Sealer::new(&[7; 32]);
        plain.chunks(step).map(Some).chain([None]).map(|piece| sealer.feed(piece)).collect::<Vec<_>>().concat()
    }

    fn open(sealed: &[u8], step: usize) -> Result<Vec<u8>, Damaged> {
        let mut opener = Opener::new(&[7; 32]);
        let pieces = sealed.chunks(step).map(Some).chain([None]).map(|piece| opener.feed(piece));
        Ok(pieces.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The test data was written by another implementation of AES-GCM, from the description in docs/storage.md.
    #[test]
    fn format_1_opens() {
        assert_eq!(
            open(&hex::decode("465552524f5700015627cb0d5534c23671256365c02af952942003ab09155069").unwrap(), 3).unwrap(),
            b"format 1"
        );
    }

    #[test]
    fn dropping_or_swapping_whole_chunks_is_noticed() {
        let sealed = seal(&vec![1; 3 * PLAIN_BYTES], 10_000);
        let chunks: Vec<_> = sealed[HEADER.len()..].chunks(SEALED_BYTES).collect();
        assert!(open(&[HEADER, chunks[0], chunks[1]].concat(), 10_000).is_err());
        assert!(open(&[HEADER, chunks[1], chunks[0], chunks[2]].concat(), 10_000).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn content_survives_any_split_and_damage_never_passes(
            chunks in 0..3usize, extra in 0..3usize, step in 500..200_000usize, place: prop::sample::Index,
        ) {
            let plain: Vec<u8> = (0..(chunks * PLAIN_BYTES + extra).saturating_sub(1)).map(|n| n as u8).collect();
            let mut sealed = seal(&plain, step);
            prop_assert!(open(&sealed, step).unwrap() == plain);
            let place = place.index(sealed.len());
            prop_assert!(open(&sealed[..place], step).is_err());
            sealed[place] ^= 1;
            prop_assert!(open(&sealed, step).is_err());
        }
    }
}
