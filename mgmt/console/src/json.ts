// JSON whose integers keep all their digits. The built-in parser rounds those beyond 53 bits, and AMQP's have 64.
import { isInteger, parse, stringify } from "lossless-json"

const toNumber = (text: string): number | bigint =>
  isInteger(text) && !Number.isSafeInteger(Number(text)) ? BigInt(text) : Number(text)

export const fromJson = <T>(text: string): T => parse(text, null, toNumber) as T

export const toJson = (value: unknown): string => stringify(value) ?? ""
