//! The standard security handler in revision 6 (ISO 32000-2, 7.6.4).

use std::io;

use aes::cipher::{Array, BlockModeDecrypt, BlockModeEncrypt, InnerIvInit, KeyInit, KeyIvInit};
use aes::{Aes128, Aes256, Block};
use sha2::{Digest, Sha256, Sha384, Sha512};

use super::Password;
use crate::file::{Dict, Object, Value};

const EVERY_PERMISSION: i64 = -4;

pub(super) struct Cipher(Aes256);

impl Cipher {
    /// A new key, and the dictionary from which `password` recovers it.
    pub(super) fn locked_by(password: &Password) -> io::Result<(Self, Dict<'static>)> {
        let (key, check_salt, key_salt) = (random::<32>()?, random::<8>()?, random::<8>()?);
        let cipher = Self(Aes256::new(&key.into()));

        let user = [&hash(password, &check_salt)[..], &check_salt, &key_salt].concat();
        let mut wrapped = key.to_vec();
        cbc::Encryptor::<Aes256>::new(&hash(password, &key_salt).into(), &Block::default())
            .encrypt_blocks(blocks(&mut wrapped));
        let mut permissions = [&EVERY_PERMISSION.to_le_bytes()[..], b"Tadb", &random::<4>()?].concat();
        cipher.encrypt_in_place(Block::default(), &mut permissions);

        let filter = Dict::default()
            .with("CFM", Value::name("AESV3"))
            .with("AuthEvent", Value::name("DocOpen"))
            .with("Length", Value::word(32));
        let lock = Dict::default()
            .with("Filter", Value::name("Standard"))
            .with("V", Value::word(5))
            .with("R", Value::word(6))
            .with("Length", Value::word(256))
            .with("CF", Dict::default().with("StdCF", filter))
            .with("StmF", Value::name("StdCF"))
            .with("StrF", Value::name("StdCF"))
            .with("P", Value::word(EVERY_PERMISSION))
            .with("Perms", Value::string(permissions))
            .with("U", Value::string(user))
            .with("UE", Value::string(wrapped))
            // These are what a random owner password would give, without the cost of hashing one.
            .with("O", Value::string(random::<48>()?.to_vec()))
            .with("OE", Value::string(random::<32>()?.to_vec()));
        Ok((cipher, lock))
    }

    pub(super) fn encrypt<'a>(&self, Object { mut value, stream }: Object<'a>) -> io::Result<Object<'a>> {
        self.encrypt_strings(&mut value)?;
        Ok(match (value, stream) {
            (Value::Dict(dict), Some(data)) => Object::stream(dict, self.encrypted(&data)?),
            (value, _) => value.into(),
        })
    }

    fn encrypt_strings(&self, value: &mut Value) -> io::Result<()> {
        match value {
            Value::String(bytes) => self.encrypted(bytes).map(|encrypted| *bytes = encrypted.into()),
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.encrypt_strings(item)),
            Value::Dict(dict) => dict.0.iter_mut().try_for_each(|(_, item)| self.encrypt_strings(item)),
            _ => Ok(()),
        }
    }

    fn encrypted(&self, plain: &[u8]) -> io::Result<Vec<u8>> {
        let (vector, padding) = (random::<16>()?, 16 - plain.len() % 16);
        let mut out = [&vector, plain, &[padding as u8; 16][..padding]].concat();
        self.encrypt_in_place(vector.into(), &mut out[vector.len()..]);
        Ok(out)
    }

    fn encrypt_in_place(&self, vector: Block, data: &mut [u8]) {
        cbc::Encryptor::inner_iv_init(&self.0, &vector).encrypt_blocks(blocks(data));
    }
}

/// The file's key, if `password` is the user password.
pub(super) fn unlock(lock: &Dict, password: &Password) -> Option<[u8; 32]> {
    let user: &[u8; 48] = lock.get("U").bytes().first_chunk()?;
    let mut key: [u8; 32] = *lock.get("UE").bytes().first_chunk()?;
    if lock.get("R").number() != Some(6) || hash(password, &user[32..40]) != user[..32] {
        return None;
    }
    cbc::Decryptor::<Aes256>::new(&hash(password, &user[40..]).into(), &Block::default())
        .decrypt_blocks(blocks(&mut key));
    Some(key)
}

/// Algorithm 2.B, for a user password.
fn hash(password: &Password, salt: &[u8]) -> [u8; 32] {
    let mut state = Sha256::new_with_prefix(password.bytes()).chain_update(salt).finalize().to_vec();
    for round in 1_u32.. {
        let mut data = [password.bytes(), &state].concat().repeat(64);
        let halves = blocks(&mut state);
        cbc::Encryptor::<Aes128>::new(&halves[0], &halves[1]).encrypt_blocks(blocks(&mut data));
        // 256 leaves 1 when divided by 3, so a number leaves what the sum of its bytes does.
        state = match data[..16].iter().map(|&byte| u32::from(byte)).sum::<u32>() % 3 {
            0 => Sha256::digest(&data).to_vec(),
            1 => Sha384::digest(&data).to_vec(),
            _ => Sha512::digest(&data).to_vec(),
        };
        if round >= 64 && u32::from(data[data.len() - 1]) <= round - 32 {
            break;
        }
    }
    std::array::from_fn(|index| state[index])
}

fn blocks(bytes: &mut [u8]) -> &mut [Block] {
    Array::slice_as_chunks_mut(bytes).0
}

pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}
