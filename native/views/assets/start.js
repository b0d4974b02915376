// The start.

if (data.began > 0) document.querySelector("header p").append(`. Began ${new Date(data.began).toUTCString()}`);
if (byId("flame")) startFlame();
if (byId("charts")) startCharts();
if (byId("from")) startSliders();
startLinks();
window.onpopstate = () => preview(viewInUrl());
preview(viewInUrl());
scrollToView();
