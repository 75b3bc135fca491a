//! A field's value, held without the GIL.

use std::net::IpAddr;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyInt, PyString};
use sigcast::command::Value;

use crate::convert::Data;
use crate::error::bad_value;

#[derive(IntoPyObject, Clone)]
pub enum Owned {
    Absent(Option<bool>),
    Boolean(bool),
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
    Address(IpAddr),
}

impl Owned {
    pub fn of(value: Value<'_>) -> Self {
        match value {
            Value::Boolean(truth) => Self::Boolean(truth),
            Value::Integer(number) => Self::Integer(number),
            Value::Text(text) => Self::Text(text.into()),
            Value::Bytes(bytes) => Self::Bytes(bytes.into()),
            Value::Address(address) => Self::Address(address),
            _ => Self::Absent(None),
        }
    }

    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Absent(_) => Value::Absent,
            Self::Boolean(truth) => Value::Boolean(*truth),
            Self::Integer(number) => Value::Integer(*number),
            Self::Text(text) => Value::Text(text),
            Self::Bytes(bytes) => Value::Bytes(bytes),
            Self::Address(address) => Value::Address(*address),
        }
    }
}

impl FromPyObject<'_, '_> for Owned {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(if let Ok(text) = object.cast::<PyString>() {
            Self::Text(text.to_str()?.into())
        } else if let Ok(truth) = object.cast::<PyBool>() {
            Self::Boolean(truth.is_true())
        } else if object.is_instance_of::<PyInt>() {
            Self::Integer(object.extract().map_err(|_| bad_value("an integer must fit 64 bits"))?)
        } else if object.is_none() {
            Self::Absent(None)
        } else if object.hasattr("packed")? {
            Self::Address(object.extract()?)
        } else {
            let why = "a value is None, a bool, an int, a str, bytes or an IP address";
            Self::Bytes(object.extract::<Data>().map_err(|_| PyTypeError::new_err(why))?.to_vec())
        })
    }
}
