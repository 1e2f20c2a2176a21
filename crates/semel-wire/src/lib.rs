//! Frames, commands, jobs and the flow planner of the bunqueue wire protocol.
