"""A small desktop program: a field along the top and a canvas below. It logs what it is sent."""

import json
import sys
import tkinter as tk


def log(*event):
    with open(sys.argv[1], "a") as file:
        print(json.dumps(event), file=file)


def pointer(kind):
    return lambda event: log(kind, event.num, event.x_root, event.y_root, event.state & 5)


def entered(_):
    log("entered", field.get())
    field.delete(0, "end")
    canvas.configure(background="#00ff00")


root = tk.Tk()
root.geometry(f"{root.winfo_screenwidth()}x{root.winfo_screenheight()}+0+0")
canvas = tk.Canvas(root, background="#ff0000")
canvas.place(x=0, y=100, relwidth=1, relheight=1)
field = tk.Entry(root)
field.place(x=0, y=0, relwidth=1, height=100)
field.bind("<Return>", entered)
root.bind("<Control-s>", lambda _: log("saved"))
canvas.bind("<ButtonPress>", pointer("down"))
canvas.bind("<ButtonRelease>", pointer("up"))
root.mainloop()
