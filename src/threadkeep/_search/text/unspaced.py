"""Words and terms in the scripts that put no spaces between words. The terms are stored.

A text is indexed by its runs of two characters, or three in an alphabet. A query is cut where its
script changes and at the commonest words. What lies between is a word if it is short, and is
otherwise searched for in overlapping pieces.
"""

import re
from collections.abc import Iterator
from typing import Final

_HAN: Final = "\u3005\u3400-\u9fff"
_HIRAGANA: Final = "\u3041-\u309f"
_KATAKANA: Final = "\u30a1-\u30fa\u30fc"
_ALPHABETS: Final = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese and Khmer
LETTERS: Final = _HAN + _HIRAGANA + _KATAKANA + _ALPHABETS


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_COMMON: Final = _words(
    """我 我们 我們 你 您 你们 他 她 它 他们 的 了 吗 嗎 呢 吧 啊 呀 哦 嗯 是 在 有 和 也 都 就 还
    還 很 不 没 沒 没有 这 這 那 个 個 这个 那个 一个 一下 一些 什么 什麼 怎么 怎麼 怎么样 怎样
    如何 哪 哪里 哪裡 哪儿 哪个 谁 誰 几 幾 多少 为什么 请 請 请问 把 被 给 給 对 對 从 要 会 會 能
    可以 过 過 来着 你好 您好 谢谢 謝謝 好 好的 再见 时候 時候
    私 僕 俺 何 わたし あなた うち の は が を に へ と で も や か ね よ な だ た て する した して
    です ですか でした ます ました ません ましたか いる ある います あります ください から まで っけ
    これ それ この その どこ いつ だれ なに なん どの どんな どう いくら いくつ はい いいえ うん
    こんにちは おはよう こんばんは ありがとう ございます よろしく お願い します
    ฉัน ผม ดิฉัน เรา คุณ เขา ของ ที่ และ หรือ แต่ กับ ใน เป็น คือ มี ได้ ไม่ จะ ให้ ว่า นี้ นั้น แล้ว อยู่
    อะไร ไหน ที่ไหน เมื่อไหร่ เมื่อไร ใคร ทำไม อย่างไร ยังไง เท่าไหร่ เท่าไร กี่ ไหม มั้ย บ้าง ครับ ค่ะ คะ นะ
    หน่อย สวัสดี ขอบคุณ มาก ใช่ โอเค
    ຂ້ອຍ ເຈົ້າ ຂອງ ຫຍັງ ແມ່ນ ខ្ញុំ អ្នក របស់ អ្វី ကျွန်တော် ကျွန်မ ရဲ့ ဘာ"""
)
EVERYDAY: Final = _words(
    """叫 名字 喜欢 喜歡 想 知道 记得 記得 告诉 说 說 帮 幫 写 寫 做 用 去 吃 喝 买 推荐 推薦 建议
    介绍 解释 需要 应该 觉得 今天 明天 昨天 现在 現在 最近 问题 方法 时间 继续 东西 事情 一点 简单
    已经 已經 经常 經常 可能 比较 比較 因为 因為 所以 但是 如果 虽然 雖然 而且 或者 还是 還是 然后
    然後 以后 以後 以前 之前 之后 之後 一直 一定 一般 一样 一樣 一起 非常 特别 特別 真的 其实 其實
    大约 大約 大概 只是 其他 所有 每天 自己 别人 大家 关于 關於 通过 通過 根据 根據 为了 為了
    开始 開始 结束 結束 完成 进行 進行 使用 提供 出现 发生 發生 成为 存在 包括 保持 增加 减少 改变
    变化 變化 影响 影響 决定 決定 选择 選擇 考虑 考慮 认为 認為 希望 了解 理解 注意 准备 準備 解决
    处理 處理 检查 确认 试试 看看 帮助 幫助 帮忙 说明 回答 总结 例子 区别 原因 结果 結果 情况 情況
    方式 方面 部分 内容 內容 地方 主要 基本 正常 容易 不同 合适 适合 分钟 分鐘 小时 小時 多久
    一天 一次 一种 一種 一封 一首 一篇 一份 一张 一部 一本 一条 一句 一段 一件 一位 一只 一家
    明白 名前 好き 教え 今日 明日 昨日 説明 質問 時間 おすすめ 書い 作っ 思い 続け
    ชื่อ ชอบ อยาก กิน ไป ทำ ช่วย บอก แนะนำ เขียน อธิบาย วันนี้ พรุ่งนี้ ตอนนี้ วิธี"""
)
"""Words that turn up whatever the subject."""

WIDESPREAD: Final = _words(
    """公司 文件 邮件 郵件 信息 消息 数据 數據 系统 系統 程序 项目 項目 产品 產品 服务 服務
    计划 計劃 活动 活動 世界 国家 國家 城市 历史 歷史 文化 环境 環境 生活 朋友 学习 學習 技术 技術
    发展 發展 管理 设计 設計 质量 经验 經驗 意思 翻译 翻譯 文章 句子 报告 報告 图片 圖片 颜色 顏色
    价格 價格 早上 上午 中午 下午 晚上 周末 取消 申请 功能 要求 用户 作用
    年 月 日 天 号 號 点 點 次 人 大 小 多 少 上 下 中 里 裡 来 來 到 看 让 讓 为 為 得 地 太 最 再
    一 二 两 兩 三 四 五 六 七 八 九 十"""
)
"""Words that can name a subject, but so many that one of them in common shows nothing."""

_KEPT_WHOLE: Final = _words(
    """过敏 過敏 会议 會議 会计 会社 会話 会員 机会 社会 学会 首都 成都 京都 都市 爱好 好友 目的
    在线 对象 要求 重要 功能 性能 能力 个人 個人 不动产 不動産 酒吧 吉他 用户 费用 作用 小说 小說
    去年 去世 理想 和平 就业 申请 邀请 私立 ทำงาน ทำอาหาร"""
)
"""Words that would be cut at one of the above."""

_LISTED: Final = "|".join(sorted(_COMMON | EVERYDAY | _KEPT_WHOLE, key=lambda w: (-len(w), w)))
# A Thai word neither starts after a leading vowel nor ends before a following one.
_KNOWN: Final = re.compile(f"(?<![เ-ไ])({_LISTED})(?![ะ-ฺ็-๎])")
_SCRIPT: Final = re.compile(f"([{_HAN}]+)|([{_HIRAGANA}]+)|([{_KATAKANA}]+)|[{_ALPHABETS}]+")
_ALPHABETIC: Final = re.compile(f"[{_ALPHABETS}]")
_IDEOGRAPH: Final = re.compile(f"[{_HAN}]")
_KANA_ALONE: Final = re.compile(f"[{_HIRAGANA}]+")
_LONGEST_WORD, _PIECE = 6, 4  # in an alphabet
_LONGEST_RUN: Final = 2_000


def terms(text: str) -> list[tuple[str, float]]:
    if _ALPHABETIC.match(text):
        triples = [(one, 1.0) for one in _runs(text, 3)]
        return triples + [(one, 0.2) for one in _runs(text, 2)] or [(text, 1.0)]
    pairs = [(one, 1.0) for one in _runs(text, 2)]
    return pairs + [(one, 0.3) for one in _IDEOGRAPH.findall(text)] if pairs else [(text, 1.0)]


def signs(word: str) -> dict[str, float]:
    """The terms that a text with this word holds, with weights that add up to 1."""
    longest = set(_runs(word, 3 if _ALPHABETIC.match(word) else 2) or [word])
    return dict.fromkeys(longest, 1 / len(longest))


def is_ideograph(character: str) -> bool:
    return bool(_IDEOGRAPH.match(character))


def importance(word: str) -> float:
    if word in _COMMON:
        return 0.0
    if _KANA_ALONE.fullmatch(word):  # most often an ending
        return 0.0 if len(word) < 2 else 0.4
    return 0.0 if len(word) < 2 and not is_ideograph(word) else 1.0


def pieces(text: str) -> Iterator[tuple[str, float]]:
    """A query's words, each with the share of a word that it stands for."""
    if len(text) > 2 * _LONGEST_RUN:
        text = f"{text[:_LONGEST_RUN]} {text[-_LONGEST_RUN:]}"
    for at, part in enumerate(_KNOWN.split(text)):
        if at % 2:
            yield part, 1.0
            continue
        for run in _SCRIPT.finditer(part):
            word = run[0]
            if run[1] and len(word) > 2:
                yield from ((pair, 0.6) for pair in _runs(word, 2))
            elif not any(run.groups()) and len(word) > _LONGEST_WORD:
                starts = {*range(0, len(word) - _PIECE, 2), len(word) - _PIECE}
                yield from ((word[start : start + _PIECE], 0.5) for start in sorted(starts))
            else:
                yield word, 1.0


def _runs(text: str, length: int) -> list[str]:
    return [text[start : start + length] for start in range(len(text) - length + 1)]
