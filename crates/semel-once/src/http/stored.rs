use bytes::Bytes;
use http::Response;

use crate::codec::Codec;
use crate::error::BoxError;

/// A response as its status, a line for each header, an empty line and the body. An operator can type one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Http;

impl Codec<Response<Bytes>> for Http {
    const NAME: &'static str = "http";

    fn encode(&self, response: &Response<Bytes>) -> Result<Vec<u8>, BoxError> {
        let mut bytes = format!("{}\n", response.status().as_u16()).into_bytes();
        for (name, value) in response.headers() {
            bytes.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\n"].concat());
        }
        bytes.push(b'\n');
        bytes.extend_from_slice(response.body());
        Ok(bytes)
    }

    fn decode(&self, bytes: Vec<u8>) -> Result<Response<Bytes>, BoxError> {
        let bytes = Bytes::from(bytes);
        let (head, body) = match bytes.windows(2).position(|pair| pair == b"\n\n") {
            Some(end) => (&bytes[..end], bytes.slice(end + 2..)),
            None => (bytes.trim_ascii_end(), Bytes::new()),
        };
        let mut lines = head.split(|&byte| byte == b'\n');
        let mut response = Response::builder().status(lines.next().unwrap_or_default());
        for line in lines {
            let colon = line.iter().position(|&byte| byte == b':').ok_or("a header line has no colon")?;
            response = response.header(&line[..colon], line[colon + 1..].trim_ascii_start());
        }
        Ok(response.body(body)?)
    }
}
