//! A job broker that has every change on disk before it replies.
