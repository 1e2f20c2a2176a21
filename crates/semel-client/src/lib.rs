//! Queue, worker and flows for semel and bunqueue brokers.
