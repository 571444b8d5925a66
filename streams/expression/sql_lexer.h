/* sql_lexer.h: splits an SQL filter into tokens. Private to this folder. */
#pragma once

#include "streams/expression/tree.h"

enum token_kind {
    TOKEN_END,
    TOKEN_SYMBOL,
    TOKEN_WORD, /* A keyword, or a name that may have a section before a dot. */
    TOKEN_DELIMITED_NAME,
    TOKEN_STRING,
    TOKEN_OTHER_CONSTANT,
};

struct sql_lexer {
    struct bytes text, rest;
    size_t count;
    /* The current token. */
    enum token_kind kind;
    size_t position;
    struct operand value; /* For all but a number, its bytes: without quotes, and until the next token. */
    struct buffer scratch;
};

/* Returns why there is no next token, or NULL. */
const char *sql_lexer_next(struct sql_lexer *lexer);
