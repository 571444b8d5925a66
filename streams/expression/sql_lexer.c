#include "streams/expression/sql_lexer.h"

#include <ctype.h>

#include "core/base/percent.h"

static uint8_t byte_at(const struct sql_lexer *lexer, size_t index)
{
    return index < lexer->rest.size ? lexer->rest.data[index] : 0;
}

static void take(struct sql_lexer *lexer, enum token_kind kind, size_t size)
{
    lexer->kind = kind;
    lexer->value = (struct operand){OPERAND_BYTES, .bytes = {lexer->rest.data, size}};
    lexer->rest = bytes_skip(lexer->rest, size);
}

static size_t skip_digits(const struct sql_lexer *lexer, size_t index)
{
    while (isdigit(byte_at(lexer, index)))
        index++;
    return index;
}

static const char *take_binary(struct sql_lexer *lexer)
{
    size_t size = BYTES("0x").size;
    for (; isxdigit(byte_at(lexer, size)) && isxdigit(byte_at(lexer, size + 1)); size += 2)
        buffer_add_u8(&lexer->scratch, (uint8_t)(16 * hex_digit_value(byte_at(lexer, size)) +
                                                 hex_digit_value(byte_at(lexer, size + 1))));
    take(lexer, TOKEN_OTHER_CONSTANT, size);
    lexer->value.bytes = buffer_bytes(&lexer->scratch);
    return lexer->scratch.size && !isalnum(byte_at(lexer, 0)) ? NULL : "a binary needs pairs of hexadecimal digits";
}

static const char *take_number(struct sql_lexer *lexer)
{
    size_t whole = skip_digits(lexer, 0), size = whole;
    if (byte_at(lexer, size) == '.' && isdigit(byte_at(lexer, size + 1)))
        size = skip_digits(lexer, size + 1);
    size_t exponent = size + 1 + (byte_at(lexer, size + 1) == '+' || byte_at(lexer, size + 1) == '-');
    if (toupper(byte_at(lexer, size)) == 'E' && isdigit(byte_at(lexer, exponent)))
        size = skip_digits(lexer, exponent);
    take(lexer, TOKEN_OTHER_CONSTANT, size);
    uint64_t integer;
    if (size == whole && bytes_to_u64(lexer->value.bytes, &integer)) {
        lexer->value = (struct operand){OPERAND_INTEGER, .integer = integer};
        return NULL;
    }
    buffer_add(&lexer->scratch, lexer->value.bytes);
    buffer_add_u8(&lexer->scratch, 0);
    lexer->value = (struct operand){OPERAND_REAL, .real = strtod((const char *)lexer->scratch.data, NULL)};
    return NULL;
}

/* A delimiter stands for itself if it is doubled. */
static const char *take_delimited(struct sql_lexer *lexer, enum token_kind kind, uint8_t closing)
{
    uint8_t opening = byte_at(lexer, 0);
    for (size_t i = 1; i < lexer->rest.size; i++) {
        uint8_t byte = byte_at(lexer, i);
        if ((byte == opening || byte == closing) && byte_at(lexer, i + 1) == byte) {
            i++;
        } else if (byte == closing) {
            take(lexer, kind, i + 1);
            lexer->value.bytes = buffer_bytes(&lexer->scratch);
            return NULL;
        }
        buffer_add_u8(&lexer->scratch, byte);
    }
    return "a quote or a bracket is not closed";
}

static size_t skip_name(const struct sql_lexer *lexer, size_t index)
{
    while (isalnum(byte_at(lexer, index)) || byte_at(lexer, index) == '_')
        index++;
    return index;
}

static const char *take_symbol(struct sql_lexer *lexer)
{
    for (struct bytes symbols = BYTES("<> != >= <= = > < + - * / % ( ) ,"); symbols.size;) {
        struct bytes symbol = bytes_take_word(&symbols, ' ');
        if (bytes_start_with(lexer->rest, symbol)) {
            take(lexer, TOKEN_SYMBOL, symbol.size);
            return NULL;
        }
    }
    return "this character has no meaning";
}

const char *sql_lexer_next(struct sql_lexer *lexer)
{
    while (isspace(byte_at(lexer, 0)))
        lexer->rest = bytes_skip(lexer->rest, 1);
    uint8_t first = byte_at(lexer, 0);
    lexer->kind = TOKEN_END;
    lexer->position = lexer->text.size - lexer->rest.size;
    lexer->scratch.size = 0;
    if (lexer->rest.size == 0)
        return NULL;
    if (++lexer->count > SQL_TOKENS_MAX)
        return "the expression has more than 200 tokens";
    if (bytes_start_with(lexer->rest, BYTES("0x")))
        return take_binary(lexer);
    if (isdigit(first))
        return take_number(lexer);
    if (first == '\'' || first == '"')
        return take_delimited(lexer, TOKEN_STRING, first);
    if (first == '[')
        return take_delimited(lexer, TOKEN_DELIMITED_NAME, ']');
    if (!isalpha(first))
        return take_symbol(lexer);
    size_t size = skip_name(lexer, 0);
    take(lexer, TOKEN_WORD, byte_at(lexer, size) == '.' ? skip_name(lexer, size + 1) : size);
    return NULL;
}
