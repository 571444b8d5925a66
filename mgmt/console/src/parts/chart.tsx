// Charts of the history that the broker keeps.
import type { VNode } from "preact"
import { useEffect, useRef } from "preact/hooks"
import uPlot from "uplot"
import { compact } from "../format"
import type { Measure, Stats } from "../types"
import { Card, Empty } from "./layout"

// Each can be told from the others, on a light and on a dark ground.
const COLOURS = ["#0d9488", "#6e7bf2", "#d97706", "#e1467c"]
const GRID = { stroke: "#8883", width: 1 }
const HEIGHT = 170

/** The query for a history of so many seconds. */
export function history(seconds: number): string {
  const step = seconds <= 600 ? 5 : seconds <= 3600 ? 60 : 1800
  return ["lengths", "msg_rates"].map((kind) => `${kind}_age=${seconds}&${kind}_incr=${step}`).join("&")
}

interface ChartProps {
  title: string
  stats: Stats | undefined
  /** The members to draw, by their labels. */
  lines: Record<string, Measure>
  /** The samples are totals, of which it draws the growth. */
  asRates?: boolean
}

function dataOf({ stats, lines, asRates }: ChartProps): uPlot.AlignedData {
  const series = Object.values(lines).map((name) => stats?.[`${name}_details`]?.samples?.toReversed() ?? [])
  const times = series[0]?.map(({ timestamp }) => timestamp / 1000) ?? []
  const step = (times[1] ?? 1) - (times[0] ?? 0)
  // A node knows nothing of the time before its start, so the line has a gap there.
  const values = series.map((samples) =>
    samples.slice(1).map(({ sample, before_start }, index) => {
      if (before_start) return null
      return asRates ? Math.max(sample - (samples[index]?.sample ?? 0), 0) / step : sample
    }),
  )
  return [times.slice(1), ...values]
}

function optionsOf({ lines, asRates }: ChartProps, box: HTMLElement): uPlot.Options {
  const axis = { stroke: () => getComputedStyle(box).color, grid: GRID, ticks: { show: false } }
  // With the pointer elsewhere, the legend shows the latest.
  function value(plot: uPlot, _at: number | null, line: number, index: number | null): string {
    const shown = plot.data[line]?.at(index ?? -1) ?? null
    return shown === null ? "–" : compact(shown) + (asRates ? "/s" : "")
  }
  const line = (label: string, index: number): uPlot.Series => ({
    label,
    value,
    stroke: COLOURS[index],
    width: 2,
    fill: index === 0 ? `${COLOURS[index]}14` : undefined,
    // It mostly lies on the line before it.
    dash: label === "Acked" ? [4, 6] : undefined,
    points: { show: false },
  })
  const clock = (seconds: number): string => new Date(1000 * seconds).toTimeString().slice(0, seconds % 60 ? 8 : 5)
  return {
    width: box.clientWidth,
    height: HEIGHT,
    padding: [8, 20, 0, 0],
    cursor: { y: false, drag: { x: false } },
    scales: { y: { range: (_plot, _least, most) => [0, Math.max(1.1 * (most ?? 0), 4)] } },
    axes: [
      { ...axis, size: 26, space: 70, values: (_plot, ticks) => ticks.map(clock) },
      { ...axis, size: 48, values: (_plot, ticks) => ticks.map(compact) },
    ],
    series: [{ class: "time" }, ...Object.keys(lines).map(line)],
  }
}

function Chart(props: ChartProps): VNode {
  const box = useRef<HTMLDivElement>(null)
  const plot = useRef<uPlot>()
  useEffect(() => {
    const element = box.current as HTMLDivElement
    const created = (plot.current = new uPlot(optionsOf(props, element), dataOf(props), element))
    const observer = new ResizeObserver(() => created.setSize({ width: element.clientWidth, height: HEIGHT }))
    observer.observe(element)
    return () => {
      observer.disconnect()
      created.destroy()
    }
  }, [])
  useEffect(() => plot.current?.setData(dataOf(props)), [props.stats])
  return (
    <Card title={props.title}>
      {!dataOf(props)[1]?.some((value) => value !== null) && <Empty>There is no data for this time.</Empty>}
      <div class="chart" ref={box} />
    </Card>
  )
}

interface ChartsProps {
  rates: Stats
  lengths: Stats
  /** That of the lengths. */
  title: string
  isStream?: boolean
}

export function Charts({ rates, lengths, title, isStream }: ChartsProps): VNode {
  const flow = { Published: "publish", Delivered: "deliver_get" } as const
  const backlog = { Ready: "messages_ready", Unacked: "messages_unacknowledged" } as const
  return (
    <div class="columns">
      <Chart
        title="Rates"
        stats={rates}
        lines={isStream ? flow : { ...flow, Acked: "ack", Redelivered: "redeliver" }}
        asRates
      />
      <Chart title={title} stats={lengths} lines={isStream ? { Retained: "messages_ready" } : backlog} />
    </div>
  )
}
