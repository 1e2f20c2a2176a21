//! Finds NaN and infinity in any serialisable value. `serde_json` hides them even from a custom formatter.

use serde::ser::{self, Error as _, Serialize};
use serde_json::Error;

pub(crate) fn all_finite<T: Serialize + ?Sized>(value: &T) -> bool {
    value.serialize(Walk).is_ok()
}

struct Walk;

macro_rules! accept {
    ($($method:ident($($argument:ty),*) -> $ok:ty = $value:expr;)*) => {
        $(fn $method(self $(, _: $argument)*) -> Result<$ok, Error> { Ok($value) })*
    };
    ($($method:ident($($argument:ty),*)),*) => { accept! { $($method($($argument),*) -> () = ();)* } };
}

macro_rules! descend {
    ($method:ident($receiver:ty $(, $argument:ty)*)) => {
        fn $method<T: Serialize + ?Sized>(self: $receiver, $(_: $argument,)* value: &T) -> Result<(), Error> {
            value.serialize(Walk)
        }
    };
}

macro_rules! compound {
    ($($name:ident: $($method:ident($($argument:ty)?)),+;)*) => {
        $(impl ser::$name for Walk {
            type Ok = ();
            type Error = Error;
            $(descend!($method(&mut Self $(, $argument)?));)+
            accept!(end());
        })*
    };
}

impl ser::Serializer for Walk {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    fn serialize_f32(self, value: f32) -> Result<(), Error> {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, value: f64) -> Result<(), Error> {
        if value.is_finite() { Ok(()) } else { Err(Error::custom("not finite")) }
    }

    accept! {
        serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64), serialize_i128(i128),
        serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64), serialize_u128(u128),
        serialize_bool(bool), serialize_char(char), serialize_str(&str), serialize_bytes(&[u8]), serialize_none(),
        serialize_unit(), serialize_unit_struct(&'static str), serialize_unit_variant(&'static str, u32, &'static str)
    }

    accept! {
        serialize_seq(Option<usize>) -> Self = Walk;
        serialize_tuple(usize) -> Self = Walk;
        serialize_tuple_struct(&'static str, usize) -> Self = Walk;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Self = Walk;
        serialize_map(Option<usize>) -> Self = Walk;
        serialize_struct(&'static str, usize) -> Self = Walk;
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> Self = Walk;
    }

    descend!(serialize_some(Self));
    descend!(serialize_newtype_struct(Self, &'static str));
    descend!(serialize_newtype_variant(Self, &'static str, u32, &'static str));
}

compound! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key(), serialize_value();
    SerializeStruct: serialize_field(&'static str);
    SerializeStructVariant: serialize_field(&'static str);
}
