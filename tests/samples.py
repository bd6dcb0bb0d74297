"""Messages of ordinary length, by kind of text. All people and records are made up."""

import json

_ORDER = {
    "order_id": "ORD-2031-77412",
    "status": "partially_shipped",
    "placed_at": "2031-03-14T09:26:53+09:00",
    "items": [
        {"sku": "KB-87-BRN", "name": "Mechanical keyboard", "quantity": 1, "price": 129.5},
        {"sku": "CB-USBC-2M", "name": "Braided cable", "quantity": 3, "price": 8.99},
    ],
    "gift": False,
    "coupon": None,
}
_CLINIC = {"예약번호": "H-20931", "진료과": "정형외과", "안내": "접수 10분 전까지 와 주세요."}

SAMPLES: dict[str, list[str]] = {
    "english": [
        "I ordered a desk lamp last Tuesday and the tracking page has said the same thing for five "
        "days. Could you find out whether it has actually left the warehouse?",
        "I'm sorry about the wait. The parcel was scanned at the regional depot this morning, so "
        "it should reach you tomorrow. If it doesn't, write back and I'll send another.",
        "We agreed to postpone the migration until the backups have been restored at least once on "
        "a clean machine. Nobody wants to discover a missing table during the cutover.",
        "My sister is visiting next weekend with her two kids, and it looks like rain. What is "
        "there to do indoors that won't bore a teenager or exhaust a six-year-old?",
        "The tenant shall give written notice no later than thirty days before the end of the "
        "term, failing which this agreement renews for a further year on the same conditions.",
        "Here is the plan:\n\n1. Export the invoices for March.\n2. Compare each total with the "
        "bank statement.\n3. Flag anything that differs by more than **$5** and send me the list.",
    ],
    "korean": [
        "지난주에 주문한 책상이 아직도 안 왔어요. 배송 조회를 해 봐도 계속 준비 중이라고만 뜨네요.",
        "기다리시게 해서 죄송합니다. 오늘 오전에 출고되었고, 모레까지는 받아 보실 수 있습니다.",
        "저는 매운 음식을 잘 못 먹는데, 회사 근처에 여섯 명이 회식할 만한 식당이 있을까요?",
        "회의는 Slack에서 하고, 배포는 목요일 오후 3시로 미루겠습니다. 롤백 절차도 확인해 주세요.",
        "임차인은 계약 만료 2개월 전까지 갱신 여부를 임대인에게 서면으로 통지하여야 한다.",
        "헐 대박ㅋㅋㅋ 어젯밤에 걔가 떡볶이 쏜다더니 지갑을 깜빡했대ㅠㅠ 결국 내가 냈잖아",
    ],
    "chinese": [
        "我上周订的书桌到现在还没有送到，物流信息一直显示正在备货，能帮我查一下是怎么回事吗？",
        "很抱歉让您久等了。包裹今天上午已经发出，最晚后天送达，届时快递员会提前给您打电话。",
        "我们决定先在测试环境里恢复一次备份，确认数据完整之后，再安排正式迁移。",
        "請問從機場到飯店搭捷運需要轉車嗎？我帶著兩個大行李箱，還有一位行動不便的長輩。",
        "奶奶炖的萝卜排骨汤要先焯水，再加姜片和枸杞，小火慢熬两个钟头才够鲜。",
    ],
    "japanese": [
        "先週注文した机がまだ届いていません。配送状況を確認していただけますでしょうか。",
        "お待たせして申し訳ございません。本日午前に発送済みで、明後日までにお届けする予定です。",
        "データベースのバックアップをテスト環境で復元してから、本番の移行日を決めましょう。",
        "えっ、ほんとに？じゃあ土曜日は駅前のカフェで待ち合わせして、そのあと映画を観ようよ。",
    ],
    "emoji": [
        "🎉🎉🎂🥳🎈🎁🍰🕯️✨💖🙌🍾🥂",
        "Landed! ✈️🇰🇷 Off to eat 🍜🥟🍗 with the family 👨‍👩‍👧‍👦 then straight to bed 😴💤",
        "👍🏽👍🏿👩🏻‍💻🧑‍🚀🏳️‍🌈❤️‍🔥🫠🫶🏼🪿🩷",
        "오늘도 수고했어요 😊🙏 내일 봐요 👋🌙⭐",
        "✅ build ✅ lint ❌ deploy ⚠️ retry 🔁 1️⃣ 2️⃣ 3️⃣ 🚀",
    ],
    "code": [
        "def moving_average(values: list[float], width: int) -> list[float]:\n"
        "    if width <= 0:\n"
        '        raise ValueError(f"width must be positive, not {width!r}")\n'
        "    starts = range(len(values) - width + 1)\n"
        "    return [sum(values[i : i + width]) / width for i in starts]\n",
        "const byId = Object.fromEntries(rows.map((r) => [r.id, { ...r, seenAt: Date.now() }]));\n"
        "if (!byId[key]?.isActive) { throw new Error(`no active row: ${key}`); }\n",
        "SELECT c.region, COUNT(*) AS orders, SUM(o.total_cents) / 100.0 AS revenue\n"
        "FROM orders o JOIN customers c ON c.id = o.customer_id\n"
        "WHERE o.placed_at >= '2031-01-01' GROUP BY 1 ORDER BY revenue DESC LIMIT 20;",
        "func (q *Queue) Pop() (Job, bool) {\n\tq.mu.Lock()\n\tdefer q.mu.Unlock()\n"
        "\tif len(q.jobs) == 0 {\n\t\treturn Job{}, false\n\t}\n"
        "\tjob := q.jobs[0]\n\tq.jobs = q.jobs[1:]\n\treturn job, true\n}\n",
        "grep -rhoE 'status=[45][0-9]{2}' logs/*.log | sort | uniq -c | awk '$1>10{print $2}'",
    ],
    "json": [
        json.dumps(_ORDER),
        json.dumps(_ORDER, indent=2),
        json.dumps(_ORDER, separators=(",", ":")),
        json.dumps(_CLINIC, ensure_ascii=False),
        json.dumps(_CLINIC),
        json.dumps([[37.5665 + step / 7, 126.978 - step / 3] for step in range(6)]),
    ],
}
