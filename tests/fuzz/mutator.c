/* Changes that keep an input's structure, without which few variants would get past the first check of a size. */
#include "core/json/document.h"
#include "fuzz/fuzz.h"

enum { GROWTH_MAX = 512 };

static json_t *odd_value(struct seeded *random)
{
    json_t *values = json_loads("[null, true, false, 0, 1, -1, 256, 65536, 4294967296, 9223372036854775807,"
                                "-9223372036854775808, 0.5, 1e308, \"\", \"/\", \"c\", \"q\", \"s\", \"x\", \"guest\","
                                "\"amq.topic\", \"#\", \"(\", \"a\\u0000b\", \"-1\", \"1D\", \"stream\", \"quorum\","
                                "[], [[]], [1, \"a\"], [{}], {}, {\"\": {}}, {\"x-max-length\": 0}]",
                                JSON_ALLOW_NUL, NULL);
    char long_name[300];
    memset(long_name, 'n', sizeof long_name);
    json_array_append_new(values, json_stringn(long_name, UINT8_MAX));
    json_array_append_new(values, json_stringn(long_name, sizeof long_name));
    json_t *value = json_incref(json_array_get(values, seeded_below(random, json_array_size(values))));
    json_decref(values);
    return value;
}

/* Returns false if it has no member to change. */
static bool change_member(json_t *parent, struct seeded *random)
{
    size_t count = json_array_size(parent) + json_object_size(parent);
    if (count == 0)
        return false;
    size_t place = seeded_below(random, count);
    void *member = json_object_iter(parent);
    for (size_t i = 0; member && i < place; i++)
        member = json_object_iter_next(parent, member);
    json_t *child = member ? json_object_iter_value(member) : json_array_get(parent, place);
    if (!seeded_one_in(random, 8) && change_member(child, random))
        return true;
    if (member)
        json_object_iter_set_new(parent, member, odd_value(random));
    else
        json_array_set_new(parent, place, odd_value(random));
    return true;
}

/* Returns false unless the bytes end with a JSON object. */
static bool change_json(struct buffer *bytes, struct seeded *random)
{
    const uint8_t *start = bytes->size ? memchr(bytes->data, '{', bytes->size) : NULL;
    size_t before = start ? (size_t)(start - bytes->data) : 0;
    json_t *document = start ? json_loadb((const char *)start, bytes->size - before, JSON_ALLOW_NUL, NULL) : NULL;
    if (!document)
        return false;
    change_member(document, random);
    bytes->size = before;
    document_write(bytes, document);
    json_decref(document);
    return true;
}

static void change_bytes(struct buffer *bytes, struct seeded *random, byte_mutator *mutate)
{
    if (!seeded_one_in(random, 3) && change_json(bytes, random))
        return;
    size_t growth = bytes->size && seeded_one_in(random, 2) ? 0 : GROWTH_MAX;
    buffer_reserve(bytes, growth);
    bytes->size = mutate(bytes->data, bytes->size, bytes->size + growth);
}

static size_t count_steps(struct bytes script)
{
    size_t count = 0;
    struct step step;
    for (struct scanner in = scanner_of(script); script_next(&in, &step);)
        count++;
    return count;
}

static void add_some_step(struct buffer *out, struct bytes script, struct seeded *random)
{
    struct scanner in = scanner_of(script);
    struct step step = {0};
    for (size_t left = 1 + seeded_below(random, count_steps(script) + 1); left > 0; left--)
        script_next(&in, &step);
    script_add(out, step.kind, step.payload);
}

static void add_variant(struct buffer *out, struct bytes script, struct step step, struct seeded *random,
                        byte_mutator *mutate)
{
    enum { DROP, NEW_KIND, ADD_OWN, ADD_FROM_SEED, CHOICE_COUNT = 8 };
    size_t choice = seeded_below(random, CHOICE_COUNT);
    struct buffer payload = {0};
    buffer_add(&payload, step.payload);
    if (choice > ADD_FROM_SEED)
        change_bytes(&payload, random, mutate);
    if (choice != DROP)
        script_add(out, choice == NEW_KIND ? (uint8_t)seeded_next(random) : step.kind, buffer_bytes(&payload));
    if (choice == ADD_OWN)
        add_some_step(out, script, random);
    if (choice == ADD_FROM_SEED)
        add_some_step(out, RING_AT(&fuzz_seeds, struct bytes, seeded_below(random, fuzz_seeds.count)), random);
    buffer_free(&payload);
}

static void change_script(struct buffer *script, struct seeded *random, byte_mutator *mutate)
{
    if (count_steps(buffer_bytes(script)) == 0) {
        script->size = 0;
        script_add(script, 0, BYTES(""));
    }
    struct buffer out = {0};
    struct scanner in = scanner_of(buffer_bytes(script));
    struct step step;
    for (size_t place = 0, chosen = seeded_below(random, count_steps(in.rest)); script_next(&in, &step); place++) {
        if (place == chosen)
            add_variant(&out, buffer_bytes(script), step, random, mutate);
        else
            script_add(&out, step.kind, step.payload);
    }
    buffer_free(script);
    *script = out;
}

void fuzz_mutate(const struct fuzz_target *target, struct buffer *input, struct seeded *random, byte_mutator *mutate)
{
    (target->takes_script ? change_script : change_bytes)(input, random, mutate);
    input->size = MIN(input->size, FUZZ_INPUT_MAX);
}
