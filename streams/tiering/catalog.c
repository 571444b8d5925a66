#include "streams/tiering/catalog.h"

#include "core/message/table.h"

#define CHECKPOINT_SIZE_MAX (64 * MIB)

static void list_after(struct catalog_search *search, struct object_name after)
{
    object_request_release(&search->listing);
    search->listing = object_store_try(search->store, object_list(search->prefix, after), search->wake);
    search->next = 0;
}

void catalog_search_start(struct catalog_search *search, struct object_store *store, struct object_name prefix,
                          struct task *wake)
{
    *search = (struct catalog_search){store, wake, prefix, .checkpoint.manifest = MANIFEST_EMPTY};
    list_after(search, NO_OBJECT_NAME);
}

/* Goes on until `latest` is the last checkpoint of its epoch. */
static enum log_read find_latest(struct catalog_search *search)
{
    const struct object_request *listing = search->listing;
    if (!listing->is_done)
        return LOG_READ_WAIT;
    if (listing->err.code) {
        search->err = listing->err;
        return LOG_READ_DAMAGED;
    }
    for (; search->next < listing->listed.count; search->next++) {
        const struct listed_object *object = ring_at(&listing->listed, search->next);
        struct checkpoint_name name;
        if (!checkpoint_name_parse(&object->name, &name) || name.is_unfinished)
            continue;
        if (search->latest.size && !tier_epoch_equals(name.epoch, search->epoch))
            return LOG_READ_FOUND;
        search->epoch = name.epoch;
        search->previous = search->latest;
        search->latest = *object;
        /* An empty or huge object then fails as a corrupt one does. */
        search->latest.size = MIN(MAX(object->size, 1), CHECKPOINT_SIZE_MAX);
    }
    if (!listing->is_truncated)
        return search->latest.size ? LOG_READ_FOUND : LOG_READ_END;
    list_after(search, listing->resume);
    return LOG_READ_WAIT;
}

static void parse(struct catalog_search *search)
{
    const struct object_request *get = search->get;
    search->bytes = (struct bytes){get->block->data, get->size};
    const char *fault = stored_checkpoint_parse(search->bytes, &search->checkpoint);
    if (!fault && table_check(search->checkpoint.stream.arguments))
        fault = "its arguments are malformed";
    if (fault)
        error_format(&search->err, ERROR_INVALID, "%s in the object store is corrupt: %s", get->name.text, fault);
}

static void drop_result(struct catalog_search *search)
{
    object_request_release(&search->get);
    manifest_clear(&search->checkpoint.manifest);
    search->err.code = search->passed_over.code = ERROR_NONE;
}

static void fetch_latest(struct catalog_search *search)
{
    search->get =
        object_store_try(search->store, object_get(search->latest.name, 0, search->latest.size), search->wake);
}

static void fall_back(struct catalog_search *search)
{
    struct error fault = search->err;
    drop_result(search);
    search->passed_over = fault;
    search->latest = search->previous;
    search->previous.size = 0;
    fetch_latest(search);
}

enum log_read catalog_search_next(struct catalog_search *search)
{
    if (search->get && !search->latest.size)
        drop_result(search);
    if (!search->get) {
        enum log_read result = find_latest(search);
        if (result != LOG_READ_FOUND)
            return result;
        fetch_latest(search);
    }
    if (!search->get->is_done)
        return LOG_READ_WAIT;
    search->latest.size = 0;
    if (search->get->err.code == ERROR_NOT_FOUND && search->passed_over.code) {
        search->err = search->passed_over;
        return LOG_READ_FOUND;
    }
    /* A running cluster has replaced the checkpoint by one that is listed after it. */
    if (search->get->err.code == ERROR_NOT_FOUND) {
        list_after(search, search->get->name);
        return LOG_READ_WAIT;
    }
    search->err = search->get->err;
    if (!search->err.code)
        parse(search);
    if (search->err.code == ERROR_INVALID && search->previous.size) {
        fall_back(search);
        return LOG_READ_WAIT;
    }
    return search->err.code == ERROR_UNAVAILABLE ? LOG_READ_DAMAGED : LOG_READ_FOUND;
}

void catalog_search_end(struct catalog_search *search)
{
    drop_result(search);
    object_request_release(&search->listing);
}
