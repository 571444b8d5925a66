#include "support/objects.h"

#include "support/literals.h"

void objects_close(struct object_bench *bench)
{
    object_request_release(&bench->last);
    object_store_close(bench->store);
    reactor_close(&bench->reactor);
}

static void objects_await(struct object_bench *bench, const struct object_request *request)
{
    while (!request->is_done)
        reactor_turn(&bench->reactor);
}

enum error_code objects_try(struct object_bench *bench, struct object_request *request)
{
    object_request_release(&bench->last);
    bench->last = object_store_try(bench->store, request, NULL);
    objects_await(bench, request);
    return request->err.code;
}

enum error_code objects_put(struct object_bench *bench, const char *name, const char *content)
{
    struct object_request *put = object_put(object_name_of("%s", name));
    object_put_prepend(put, bytes_of(content));
    return objects_try(bench, put);
}

enum error_code objects_get(struct object_bench *bench, const char *name, uint64_t position, uint64_t size)
{
    return objects_try(bench, object_get(object_name_of("%s", name), position, size));
}

enum error_code objects_list(struct object_bench *bench, const char *prefix, const char *after)
{
    return objects_try(bench, object_list(object_name_of("%s", prefix), object_name_of("%s", after)));
}

enum error_code objects_delete(struct object_bench *bench, const char *name)
{
    return objects_try(bench, object_delete(object_name_of("%s", name)));
}

const char *objects_listed(const struct object_request *request)
{
    struct buffer names = {0};
    RING_EACH (object, &request->listed, const struct listed_object)
        buffer_format(&names, "%s ", object->name.text);
    buffer_add_u8(&names, 0);
    return (const char *)literal_keep(&names).data;
}
