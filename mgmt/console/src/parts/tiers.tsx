// The rows of a stream's timeline that show which offsets are in the object store, and which on local disks.
import type { VNode } from "preact"
import { bytes, count, counted, duration } from "../format"
import type { Stream } from "../types"
import { Alert } from "./layout"

/** A stream whose tiering has been turned off still has what it uploaded. */
export const hasTiers = (stream: Stream): boolean => stream.tiered || stream.remote_bytes > 0

/** Where the offset lies on the timeline, from 0 to 100. */
export const percentOf = ({ first_offset: first, next_offset: next }: Stream, offset: number): number =>
  100 * Math.min(Math.max((offset - first) / Math.max(next - first, 1), 0), 1)

interface TierProps {
  stream: Stream
  title: string
  first: number
  end: number
  size: number
  note?: string
}

function Tier({ stream, title, first, end, size, note }: TierProps): VNode {
  const place = { left: `${percentOf(stream, first)}%`, right: `${100 - percentOf(stream, end)}%` }
  return (
    <li>
      <span>
        {title}
        <small class="line">{first < end ? `${count(first)} to ${count(end - 1)}` : "empty"}</small>
      </span>
      <div class="track tier">{first < end && <span style={place} />}</div>
      <span class="tier-size">
        {bytes(size)}
        <small class="line">{note}</small>
      </span>
    </li>
  )
}

function describeUploads({ tiered, upload_lag: lag, upload_lag_seconds: seconds }: Stream): string {
  if (!tiered) return "uploads are off"
  return lag ? `${counted(lag, "message")} to upload, ${duration(seconds)} behind` : "all uploaded"
}

export function Tiers({ stream }: { stream: Stream }): VNode {
  return (
    <>
      <Tier
        stream={stream}
        title="Object store"
        first={stream.first_offset}
        end={stream.remote_next_offset}
        size={stream.remote_bytes}
        note={describeUploads(stream)}
      />
      <Tier
        stream={stream}
        title="Local disk"
        first={stream.local_first_offset}
        end={stream.next_offset}
        size={stream.local_bytes}
      />
    </>
  )
}

export function InheritedObjects(): VNode {
  return (
    <Alert tone="plain">
      It has inherited objects in a restore, and never deletes them. Once the old cluster is gone for good, run
      leveretctl take_stream_ownership.
    </Alert>
  )
}
