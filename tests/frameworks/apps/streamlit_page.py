"""A Streamlit page. `python streamlit_page.py` prints what its users see."""

import json


def page(item, form):
    import asyncio

    import streamlit as st

    from toolturn import Agent
    from toolturn.testing import Scripted, calls

    def add(item: str) -> None:
        st.session_state.setdefault("cart", []).append(item)

    async def add_async(item: str) -> None:
        add(item)

    def leave() -> None:
        st.text(repr(st.session_state["cart"]))
        st.stop()

    reply = [calls("add", item=item), calls("add_async", item=item)]
    last = [[calls("leave"), calls("add", item="too late")]] if form == "stop" else []
    agent = Agent(Scripted(reply, *last, "Done."), tools=[add, add_async, leave])
    if form == "stream":
        list(agent.stream("Go"))
    elif form == "arun":
        asyncio.run(agent.arun("Go"))
    else:
        agent.run("Go")
    st.text(repr(st.session_state["cart"]))


if __name__ == "__main__":
    from streamlit.testing.v1 import AppTest

    seen = {}
    for form in "run", "stream", "arun", "stop":
        for item in "tea", "jam":
            user = AppTest.from_function(page, args=(item, form), default_timeout=60).run()
            assert not user.exception, user.exception
            shown = [text.value for text in user.text]
            seen.setdefault(form, []).append([shown, user.session_state["cart"]])
    print(json.dumps(seen))
