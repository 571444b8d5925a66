#include "broker/model/epoch_claim.h"

#include "broker/model/state.h"

void epoch_claim_encode(const struct epoch_claim *claim, struct buffer *value)
{
    buffer_add_varint(value, claim->queue_id);
    buffer_add_u8(value, (uint8_t)claim->right);
    buffer_add(value, digest_bytes(&claim->stream));
    buffer_add_varint(value, claim->emptied_at);
}

bool epoch_claim_read(const struct parameter *parameter, struct epoch_claim *claim)
{
    if (!bytes_equal(parameter->component, EPOCH_CLAIM_COMPONENT))
        return false;
    struct scanner in = scanner_of(parameter->value);
    *claim = (struct epoch_claim){.queue_id = scan_varint(&in)};
    claim->right = scan_u8(&in);
    put_bytes(claim->stream.data, scan_bytes(&in, sizeof claim->stream.data));
    claim->emptied_at = scan_varint(&in);
    return scanner_done(&in) && epoch_name_parse(parameter->name, &claim->epoch);
}

bool epoch_claim_find(const struct broker *broker, struct tier_epoch epoch, struct epoch_claim *claim)
{
    const struct parameter *parameter = parameter_find(
        broker, (struct parameter_names){BYTES(""), EPOCH_CLAIM_COMPONENT, bytes_of(epoch_name(epoch).text)});
    return parameter && epoch_claim_read(parameter, claim);
}

void epoch_claim_notify_stream(const struct broker *broker, const struct parameter *parameter)
{
    struct epoch_claim claim;
    if (!epoch_claim_read(parameter, &claim))
        return;
    const struct declared_queue *stream = declared_queue_by_id(broker, claim.queue_id);
    if (stream && stream->local)
        stream->local->ops->reconfigure(stream->local);
}

void epoch_claims_drop(struct broker *broker, uint64_t queue_id)
{
    struct epoch_claim claim;
    HASH_EACH (parameter, &broker->parameters, struct parameter, by_names)
        if (epoch_claim_read(parameter, &claim) && claim.queue_id == queue_id)
            parameter_clear(&broker->parameters, parameter->component, parameter->name);
}
