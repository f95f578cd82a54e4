// The bundled rules that code reports by name. `lens rules ID` explains each. Any plugin may report them, and give its
// own rules any other id.
#pragma once

namespace lens::rule_id {

// A file
inline constexpr const char* empty_file = "empty-file";
inline constexpr const char* not_a_checkpoint = "not-a-checkpoint";  // a web page or an LFS pointer lies in its place
inline constexpr const char* truncated = "truncated";
inline constexpr const char* malformed = "malformed";  // breaks the rules of its format
inline constexpr const char* checksum_mismatch = "checksum-mismatch";
inline constexpr const char* unsafe_pickle = "unsafe-pickle";
inline constexpr const char* unknown_call = "unknown-call";  // in a pickle

// The parts of a checkpoint
inline constexpr const char* no_tensors = "no-tensors";
inline constexpr const char* missing_shard = "missing-shard";
inline constexpr const char* missing_tensor = "missing-tensor";
inline constexpr const char* unlisted_tensor = "unlisted-tensor";      // the index lacks it
inline constexpr const char* unexpected_tensor = "unexpected-tensor";  // the manifest lacks it
inline constexpr const char* competing_weights = "competing-weights";  // a folder holds two copies of the model
inline constexpr const char* unfinished_save = "unfinished-save";
inline constexpr const char* irregular_structure = "irregular-structure";  // tensors that belong together disagree

// What a checkpoint declares, against its tensors
inline constexpr const char* config_mismatch = "config-mismatch";
inline constexpr const char* unloadable_names = "unloadable-names";
inline constexpr const char* tie_mismatch = "tie-mismatch";
inline constexpr const char* tokenizer_mismatch = "tokenizer-mismatch";

// A trainer's state
inline constexpr const char* missing_state = "missing-state";
inline constexpr const char* state_mismatch = "state-mismatch";
inline constexpr const char* state_restarted = "state-restarted";

// What could not be checked
inline constexpr const char* unread_tensor = "unread-tensor";
inline constexpr const char* undecoded_scheme = "undecoded-scheme";
inline constexpr const char* unjoined_tensor = "unjoined-tensor";  // only the ranks' parts of it were checked

// Values
inline constexpr const char* non_finite = "non-finite";
inline constexpr const char* zero_run = "zero-run";
inline constexpr const char* constant_run = "constant-run";
inline constexpr const char* dead_rows = "dead-rows";
inline constexpr const char* duplicate_tensor = "duplicate-tensor";
inline constexpr const char* cloned_experts = "cloned-experts";

// Parts of a tensor
inline constexpr const char* dead_slice = "dead-slice";
inline constexpr const char* repeated_slice = "repeated-slice";
inline constexpr const char* odd_slice = "odd-slice";
inline constexpr const char* repeated_range = "repeated-range";
inline constexpr const char* shifted_range = "shifted-range";

}  // namespace lens::rule_id
