// The files of a tokenizer that are not JSON. Each function says whether one stops before its end.
#pragma once

#include <string_view>

namespace model_folder {

// False for anything that does not begin like a SentencePiece model, such as tiktoken's text.
bool is_cut_sentencepiece(std::string_view bytes);

// Whether a tag or a block of a Jinja template is left open.
bool is_cut_template(std::string_view text);

}  // namespace model_folder
