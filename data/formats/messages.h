#pragma once

// Chats from records in the forms of OpenAI, Transformers and ShareGPT.

#include "data/chat/chat.h"
#include "data/formats/fields.h"

namespace braid {

/// Adds the messages of `list`, which is the record's `field`.
void read_messages(const jinja::Value& list, std::string_view field, const FieldNames& names, FieldsFound& found,
                   std::vector<Message>& messages);

/// Joins the messages with what their record says beside them: a system prompt, tools and template arguments.
Chat make_chat(std::vector<Message> messages, const Fields& record);

/// Throws a DataError if they hold an image, a sound or a video.
void require_only_text(const Fields& given);

}  // namespace braid
