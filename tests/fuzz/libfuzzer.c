/* libFuzzer's entry points. FUZZ_TARGET names the target, whose seeds are written to the directory FUZZ_SEEDS. */
#include <stdio.h>

#include "core/base/logger.h"
#include "fuzz/fuzz.h"

static const struct fuzz_target *const targets[] = {
    &fuzz_amqp,
    &fuzz_table,
    &fuzz_stream,
    &fuzz_amqp10,
    &fuzz_mesh,
    &fuzz_segment,
    &fuzz_journal,
    &fuzz_config,
    &fuzz_http,
    &fuzz_definitions,
    &fuzz_bridge,
    &fuzz_s3,
    &fuzz_objects,
    &fuzz_token,
    &fuzz_provider,
    &fuzz_http_answer,
    &fuzz_ldap_answer,
    &fuzz_ldap_query,
    &fuzz_amqp10_codec,
    &fuzz_amqp10_conversation,
    &fuzz_stomp_frame,
    &fuzz_stomp_conversation,
    &fuzz_websocket,
    &fuzz_mqtt_packet,
    &fuzz_mqtt_conversation,
};
static const struct fuzz_target *target;

byte_mutator LLVMFuzzerMutate;

static void write_seeds(const char *directory)
{
    for (size_t i = 0; i < fuzz_seeds.count; i++) {
        const struct bytes *seed = ring_at(&fuzz_seeds, i);
        char *path = xformat("%s/seed-%zu", directory, i);
        FILE *file = fopen(path, "wb");
        cr_assert(file && (!seed->size || fwrite(seed->data, seed->size, 1, file)) && fclose(file) == 0,
                  "cannot write %s", path);
        free(path);
    }
}

int LLVMFuzzerInitialize(int *count, char ***arguments)
{
    const char *name = getenv("FUZZ_TARGET"), *directory = getenv("FUZZ_SEEDS");
    for (size_t i = 0; i < LENGTH(targets); i++) {
        if (!name)
            puts(targets[i]->name);
        else if (strcmp(name, targets[i]->name) == 0)
            target = targets[i];
    }
    if (!name)
        exit(EXIT_SUCCESS);
    cr_assert(target, "there is no target '%s'", name);
    logger_set_level(LOGGER_NONE);
    target->add_seeds();
    if (directory)
        write_seeds(directory);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    target->run((struct bytes){data, size});
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed)
{
    struct buffer input = {0};
    buffer_add(&input, (struct bytes){data, size});
    fuzz_mutate(target, &input, &(struct seeded){seed}, LLVMFuzzerMutate);
    size = MIN(input.size, capacity);
    put_bytes(data, (struct bytes){input.data, size});
    buffer_free(&input);
    return size;
}
