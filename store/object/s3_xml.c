#include "store/object/s3_xml.h"

#include <ctype.h>
#include <expat.h>
#include <limits.h>
#include <time.h>

#include "core/base/percent.h"

enum { KEY_SIZE_MAX = 1024, ELEMENT_TEXT_MAX = PERCENT_ESCAPE_SIZE * KEY_SIZE_MAX, DEPTH_MAX = 16 };

/* ---- Documents ---- */

struct xml_reader {
    XML_Parser parser;
    void (*on_element)(struct xml_reader *reader, struct bytes text); /* Runs at the end of each element. */
    const char *root;
    const char *fault;
    struct buffer path; /* The open elements below the root, each after a slash. */
    size_t path_sizes[DEPTH_MAX], depth;
    struct buffer text; /* It is cut one byte above the limit, so that a text that is too long can be told. */
};

static void refuse(struct xml_reader *reader, const char *fault)
{
    if (!reader->fault)
        reader->fault = fault;
    XML_StopParser(reader->parser, XML_FALSE);
}

static bool is_at(const struct xml_reader *reader, const char *path)
{
    return bytes_equal(buffer_bytes(&reader->path), bytes_of(path));
}

static void on_start(void *context, const char *name, const char **attributes)
{
    struct xml_reader *reader = context;
    const char *colon = strchr(name, ':'), *local_name = colon ? colon + 1 : name;
    if (reader->depth == DEPTH_MAX)
        refuse(reader, "its elements are nested too deeply");
    else if (reader->depth == 0 && strcmp(local_name, reader->root) != 0)
        refuse(reader, "it is another kind of document");
    if (reader->fault)
        return;
    reader->path_sizes[reader->depth] = reader->path.size;
    if (reader->depth++ > 0)
        buffer_format(&reader->path, "/%.64s", local_name);
    reader->text.size = 0;
}

static void on_end(void *context, const char *name)
{
    struct xml_reader *reader = context;
    if (reader->fault)
        return;
    reader->on_element(reader, buffer_bytes(&reader->text));
    reader->path.size = reader->path_sizes[--reader->depth];
    reader->text.size = 0;
}

static void on_text(void *context, const char *text, int size)
{
    struct xml_reader *reader = context;
    size_t room = ELEMENT_TEXT_MAX + 1 - reader->text.size;
    buffer_add(&reader->text, (struct bytes){(const uint8_t *)text, MIN((size_t)size, room)});
}

/* Without a document type there are no entities, whose expansion could be of any size. */
static void on_doctype(void *context, const char *name, const char *system_id, const char *public_id, int has_subset)
{
    refuse(context, "it has a document type");
}

/* Returns the cause of a failure, or NULL. */
static const char *read_document(struct xml_reader *reader, struct bytes xml)
{
    assert(xml.size <= INT_MAX);
    XML_Parser parser = reader->parser = xcheck(XML_ParserCreate(NULL));
    XML_SetUserData(parser, reader);
    XML_SetElementHandler(parser, on_start, on_end);
    XML_SetCharacterDataHandler(parser, on_text);
    XML_SetStartDoctypeDeclHandler(parser, on_doctype);
    if (XML_Parse(parser, (const char *)xml.data, (int)xml.size, XML_TRUE) != XML_STATUS_OK && !reader->fault)
        reader->fault = XML_ErrorString(XML_GetErrorCode(parser));
    XML_ParserFree(parser);
    buffer_free(&reader->path);
    buffer_free(&reader->text);
    return reader->fault;
}

/* ---- Errors ---- */

struct error_reader {
    struct xml_reader xml;
    struct s3_error error;
};

static void copy_printable(char *out, size_t capacity, struct bytes text)
{
    size_t size = bytes_utf8_prefix((struct bytes){text.data, MIN(text.size, capacity - 1)});
    for (size_t i = 0; i < size; i++)
        out[i] = (char)(iscntrl(text.data[i]) ? ' ' : text.data[i]);
    out[size] = 0;
}

static void on_error_element(struct xml_reader *xml, struct bytes text)
{
    struct s3_error *error = &CONTAINER_OF(xml, struct error_reader, xml)->error;
    if (is_at(xml, "/Code"))
        copy_printable(error->code, sizeof error->code, text);
    else if (is_at(xml, "/Message"))
        copy_printable(error->message, sizeof error->message, text);
}

void s3_parse_error(struct s3_error *error, struct bytes xml)
{
    struct error_reader reader = {.xml = {.on_element = on_error_element, .root = "Error"}};
    *error = read_document(&reader.xml, xml) ? (struct s3_error){0} : reader.error;
}

/* ---- Listings ---- */

struct listing_row {
    struct bytes key; /* An owned copy, which may still be encoded. */
    uint64_t size, modified;
    bool has_size, has_time;
};

/* The rows are kept until the end, because the element that says how keys are encoded may follow them. */
struct listing_reader {
    struct xml_reader xml;
    struct ring rows;
    struct listing_row row;
    bool is_encoded, is_truncated, has_truncation;
};

/* Reads a time such as 2009-10-12T17:50:30.000Z, whose fraction is optional. */
static bool parse_time(struct bytes bytes, uint64_t *milliseconds)
{
    char text[48];
    struct tm parts = {0};
    snprintf(text, sizeof text, "%.*s", BYTES_ARGS(bytes));
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    if (!rest)
        return false;
    time_t seconds = timegm(&parts);
    *milliseconds = (uint64_t)MAX(seconds, 0) * 1000;
    if (*rest == '.')
        for (uint64_t unit = 100; isdigit((uint8_t) * ++rest); unit /= 10)
            *milliseconds += unit * (uint64_t)(*rest - '0');
    return strcmp(rest, "Z") == 0 || strcmp(rest, "+00:00") == 0;
}

static void end_row(struct listing_reader *reader)
{
    const struct listing_row *row = &reader->row;
    if (!row->key.size || row->key.size > ELEMENT_TEXT_MAX || !row->has_size || !row->has_time) {
        refuse(&reader->xml, "an object lacks a valid key, size or time");
    } else if (reader->rows.count == OBJECT_LIST_MAX) {
        refuse(&reader->xml, "it has more keys than were asked for");
    } else {
        RING_PUSH(&reader->rows, struct listing_row) = *row;
        reader->row = (struct listing_row){0};
    }
}

static void on_listing_element(struct xml_reader *xml, struct bytes text)
{
    struct listing_reader *reader = CONTAINER_OF(xml, struct listing_reader, xml);
    struct listing_row *row = &reader->row;
    if (is_at(xml, "/Contents/Key")) {
        bytes_free(row->key);
        row->key = bytes_copy(text);
    } else if (is_at(xml, "/Contents/Size")) {
        row->has_size = bytes_to_u64(text, &row->size);
    } else if (is_at(xml, "/Contents/LastModified")) {
        row->has_time = parse_time(text, &row->modified);
    } else if (is_at(xml, "/Contents")) {
        end_row(reader);
    } else if (is_at(xml, "/EncodingType")) {
        reader->is_encoded = bytes_equal(text, BYTES("url"));
    } else if (is_at(xml, "/IsTruncated")) {
        reader->is_truncated = bytes_equal(text, BYTES("true"));
        reader->has_truncation = reader->is_truncated || bytes_equal(text, BYTES("false"));
    }
}

/* Decodes the key in place. S3 encodes a space as '+', as a form does. */
static bool decode_key(struct bytes *key)
{
    uint8_t *data = (uint8_t *)key->data;
    for (size_t i = 0; i < key->size; i++)
        data[i] = data[i] == '+' ? ' ' : data[i];
    if (!percent_decode(*key, data, key->size, key))
        return false;
    data[key->size] = 0;
    return true;
}

/* The name is cut if it does not fit. */
static struct object_name fit_name(struct bytes name)
{
    const char *text = (const char *)name.data;
    return object_name_of("%.*s", (int)text_cut(text, OBJECT_NAME_SIZE - 1), text);
}

/* Returns the cause of a failure, or NULL. */
static const char *take_rows(struct object_request *request, struct bytes prefix, struct listing_reader *reader)
{
    struct bytes previous = bytes_of(request->after.text);
    request->resume = request->after;
    RING_EACH (row, &reader->rows, struct listing_row) {
        if (reader->is_encoded && !decode_key(&row->key))
            return "a key is badly encoded";
        if (!bytes_start_with(row->key, prefix))
            return "a key is outside the prefix";
        struct bytes name = bytes_skip(row->key, prefix.size);
        if (!bytes_start_with(name, bytes_of(request->name.text)))
            return "a key is outside the prefix";
        /* Consoles create an object for a folder, and the one for the store's own prefix has no name. */
        if (!name.size && !previous.size)
            continue;
        if (bytes_compare(name, previous) <= 0)
            return "its keys are out of order";
        previous = name;
        struct object_name fitted = fit_name(name);
        if (strlen(fitted.text) == name.size)
            RING_PUSH(&request->listed, struct listed_object) =
                (struct listed_object){fitted, row->size, row->modified};
        if (strcmp(fitted.text, request->resume.text) > 0)
            request->resume = fitted;
    }
    request->is_truncated = reader->is_truncated;
    if (request->is_truncated && strcmp(request->resume.text, request->after.text) == 0)
        return "it is truncated, and makes no progress";
    return NULL;
}

bool s3_parse_listing(struct object_request *request, const char *prefix, struct bytes xml, struct error *err)
{
    struct listing_reader reader = {.xml = {.on_element = on_listing_element, .root = "ListBucketResult"},
                                    .rows = RING_OF(struct listing_row)};
    const char *fault = read_document(&reader.xml, xml);
    if (!fault && !reader.has_truncation)
        fault = "it does not say whether it is truncated";
    if (!fault)
        fault = take_rows(request, bytes_of(prefix), &reader);
    RING_EACH (row, &reader.rows, struct listing_row)
        bytes_free(row->key);
    ring_free(&reader.rows);
    bytes_free(reader.row.key);
    return !fault || error_set(err, ERROR_UNAVAILABLE, "the listing is not valid: %s", fault);
}
