//! Link layers, and the tags and shims that switches put before IP.

use etherparse::{EtherType, Ethernet2HeaderSlice, MacsecHeaderSlice, SingleVlanHeaderSlice};
use pcap_parser::data::{NfAttrType, parse_nflog_tlv};

use super::field::{Field, JUMBO_LLC, MAX_LLC_LEN, Rule};
use super::frame::{Dissector, Found, Miss, Rest};
use crate::damage::{Damage, Opaque};

const ETHERNET_HEADER_LEN: usize = 14;
const ADDRESSES_LEN: usize = 12;
const MACSEC_ICV_LEN: usize = 16;
/// PRP's trailer ends in this, after its sequence number and its length.
const PRP_SUFFIX: [u8; 2] = [0x88, 0xfb];

/// The EtherTypes of protocols that carry no IP.
const OTHER_ETHER_TYPES: [u16; 50] = [
    // ARP, Wake-on-LAN, RARP, slow protocols, flow control, PPPoE's discovery, EAPOL and its kin.
    0x0806, 0x0842, 0x8035, 0x8808, 0x8809, 0x8863, 0x888e, 0x88c7, 0x890d,
    // Discovery, bridging, redundancy and the supervision of links.
    0x22ea, 0x22f4, 0x8874, 0x88bf, 0x88ca, 0x88cc, 0x88d9, 0x88e3, 0x88f5, 0x88f6, 0x88fb, 0x8902,
    0x8910, 0x8940, 0x893a, 0x8942, 0x9000, 0x9003,
    // Time, audio, and industrial buses.
    0x22f0, 0x8819, 0x8892, 0x88ab, 0x88b8, 0x88b9, 0x88ba, 0x88cd, 0x88f7,
    // Storage, power lines, and a router's own.
    0x887b, 0x88a2, 0x88e1, 0x8912, 0x8914, 0x8915, // DEC's, AppleTalk and IPX.
    0x6001, 0x6002, 0x6003, 0x6004, 0x809b, 0x80f3, 0x8137, 0x8138,
];

impl Dissector {
    /// `kind` is a link type of pcap.
    #[inline]
    pub(super) fn link(&mut self, kind: u16, rest: Rest<'_>) -> Found {
        match kind {
            1 => self.ethernet(rest),
            _ => self.rare_link(kind, rest),
        }
    }

    fn rare_link(&mut self, kind: u16, rest: Rest<'_>) -> Found {
        self.descend()?;
        match kind {
            // BSD loopback, in either byte order, and raw IP under its several numbers.
            0 | 108 => self.ip(rest.skip(4)?),
            12 | 14 | 101 | 228 | 229 => self.ip(rest),
            113 => self.cooked(rest.word(2)?, rest.word(14)?, rest.skip(16)?),
            276 => self.cooked(rest.word(8)?, rest.word(0)?, rest.skip(20)?),
            9 | 50 => self.ppp(rest),
            51 => self.pppoe(rest),
            // Cisco's HDLC, and IP over InfiniBand.
            104 => self.ether_type(rest.word(2)?, rest.skip(4)?),
            242 => self.ether_type(rest.word(40)?, rest.skip(44)?),
            105 => self.wireless(rest, false),
            119 | 163 => self.prism(rest),
            127 => self.radiotap(rest),
            219 => self.mpls(rest),
            239 => self.nflog(rest),
            // OpenBSD's enc and pflog, and Solaris's ipnet.
            109 => self.ip(rest.skip(12)?),
            117 => self.ip(rest.skip(usize::from(rest.peek::<1>()?[0]).next_multiple_of(4))?),
            226 => self.ip(rest.skip(24)?),
            // PPI and Apple's pktap give their own length, and the link type inside.
            192 => {
                let [_, _, low, high, kind @ ..] = rest.peek::<8>()?;
                let len = u16::from_le_bytes([low, high]);
                self.link(u32::from_le_bytes(kind) as u16, rest.skip(len.into())?)
            }
            258 => {
                let word = |at| rest.skip(at)?.peek().map(u32::from_le_bytes);
                self.link(word(8)? as u16, rest.skip(word(0)? as usize)?)
            }
            // What capture cards and switch chips put before Ethernet: netANALYZER, the preamble, Broadcom.
            240 | 282 => self.ethernet(rest.skip(4)?),
            241 => self.ethernet(rest.skip(12)?),
            274 => self.ethernet(rest.skip(8)?),
            // Their tags after the addresses: Broadcom, and Marvell's DSA and EDSA.
            281 | 284 => self.tag(rest, ADDRESSES_LEN + 4),
            285 => self.tag(rest, ADDRESSES_LEN + 8),
            // CAN, D-Bus and netlink.
            227 | 231 | 253 => Err(Miss::Other),
            _ => Err(Opaque::LinkType(kind).into()),
        }
    }

    #[inline]
    pub(super) fn ethernet(&mut self, rest: Rest<'_>) -> Found {
        let header = Ethernet2HeaderSlice::from_slice(rest.bytes()).map_err(|_| rest.short())?;
        let found = match header.destination() {
            [0x01 | 0x03, 0, 0x0c, 0, 0, _] => self.isl(rest),
            _ => self.ether_type(header.ether_type().0, rest.skip(ETHERNET_HEADER_LEN)?),
        };
        if let Ok(content) = &found
            && rest.end() > content.packet().end
        {
            self.cover_prp(rest, content.packet().end);
            self.cover_fcs(rest, None, content);
        }
        found
    }

    #[inline]
    pub(super) fn ether_type(&mut self, kind: u16, rest: Rest<'_>) -> Found {
        match EtherType(kind) {
            EtherType::IPV4 | EtherType::IPV6 => self.ip(rest),
            _ => self.shim(kind, rest),
        }
    }

    fn shim(&mut self, kind: u16, rest: Rest<'_>) -> Found {
        self.descend()?;
        match kind {
            0x8100 | 0x88a8 | 0x9100 | 0x9200 | 0x9300 => {
                let tag =
                    SingleVlanHeaderSlice::from_slice(rest.bytes()).map_err(|_| rest.short())?;
                self.ether_type(tag.ether_type().0, rest.skip(tag.slice().len())?)
            }
            // Cisco's VN-Tag, and the redundancy tag of 802.1CB.
            0x8926 | 0xf1c1 => self.tag(rest, 4),
            // The E-tag of 802.1BR, Cisco's metadata, and Marvell's EDSA.
            0x893f | 0x8909 | 0xdada => self.tag(rest, 6),
            // Arista's time stamp has 64 or 48 bits, by its version.
            0xd28b if rest.word(0)? == 1 => match rest.word(2)? & 0xf0 {
                0x10 => self.tag(rest, 12),
                0x20 => self.tag(rest, 10),
                _ => Err(Opaque::EtherType(kind).into()),
            },
            // HSR
            0x892f => {
                let tagged = match usize::from(rest.word(0)? & 0x0fff) {
                    len if len + 4 == rest.bytes().len() => rest.limit(len),
                    _ => rest,
                };
                let found = self.tag(tagged, 4);
                self.cover(Rule::ShortLength { at: rest.at as u32 }, tagged, found)
            }
            // A whole frame follows: in GRE, FabricPath, provider backbones and TRILL.
            0x6558 => self.ethernet(rest),
            0x8903 => self.ethernet(rest.skip(2)?),
            0x88e7 => self.ethernet(rest.skip(4)?),
            0x22f3 => self.ethernet(rest.skip(6 + 4 * usize::from(rest.word(0)? >> 6 & 0x1f))?),
            0x8847 | 0x8848 => self.mpls(rest),
            0x8864 => self.pppoe(rest),
            0x880b => self.ppp(rest),
            0x88e5 => self.macsec(rest),
            0x894f => self.nsh(rest),
            JUMBO_LLC => {
                let content = self.llc(rest)?;
                self.fields.push(Field::new(Rule::Llc, rest.at..self.reach(&content)));
                Ok(content)
            }
            len if usize::from(len) <= MAX_LLC_LEN => {
                let llc = rest.limit(len.into());
                let found = self.llc(llc);
                self.cover(Rule::Llc, llc, found)
            }
            // Realtek's control and loop detection, but not its tags; Fibre Channel, unless it carries IP.
            0x8899 if matches!(rest.peek()?, [1..=3 | 0x23 | 0x25]) => Err(Miss::Other),
            0x8906 if rest.skip(22)?.peek()? != [5] => Err(Miss::Other),
            _ if OTHER_ETHER_TYPES.contains(&kind) => Err(Miss::Other),
            _ => Err(Opaque::EtherType(kind).into()),
        }
    }

    /// `len` bytes, and then an EtherType.
    fn tag(&mut self, rest: Rest<'_>, len: usize) -> Found {
        self.ether_type(rest.word(len)?, rest.skip(len + 2)?)
    }

    /// Linux's cooked header. etherparse's reader refuses most devices, loopback among them.
    fn cooked(&mut self, device: u16, protocol: u16, rest: Rest<'_>) -> Found {
        match (device, protocol) {
            (778 | 823, _) => self.inside_gre(protocol, rest),
            (803, _) => self.radiotap(rest),
            // Netlink
            (824, _) => Err(Miss::Other),
            (_, 3) => self.ethernet(rest),
            (_, 4) => self.llc(rest),
            // The numbers that Linux gives to IPX and CAN. Its others include switches' tags.
            (_, 1 | 0x0c..=0x0e) => Err(Miss::Other),
            (_, ..0x600) => Err(Opaque::EtherType(protocol).into()),
            _ => self.ether_type(protocol, rest),
        }
    }

    pub(super) fn llc(&mut self, rest: Rest<'_>) -> Found {
        match rest.peek()? {
            [0xaa, 0xaa, 0x03] => {}
            [0x06, 0x06, 0x03] => return self.ip(rest.skip(3)?),
            // Spanning tree, IS-IS and the like.
            _ => return Err(Miss::Other),
        }
        let (vendor, kind) = (rest.skip(3)?.peek()?, rest.word(6)?);
        match (vendor, kind) {
            ([0, 0, 0 | 0xf8], 0x600..) => self.ether_type(kind, rest.skip(8)?),
            // A bridged frame, behind two bytes of padding.
            ([0, 0x80, 0xc2], 1 | 7) => self.ethernet(rest.skip(10)?),
            // What Cisco's, Nortel's, Extreme's and Foundry's switches tell each other, and AppleTalk.
            ([0, 0, 0x0c | 0x81] | [0, 0xe0, 0x2b | 0x52] | [8, 0, 7], _) => Err(Miss::Other),
            ([_, high, low], _) => Err(Opaque::Snap(u16::from_be_bytes([high, low])).into()),
        }
    }

    /// Cisco's Inter-Switch Link. Some switches leave its length zero.
    fn isl(&mut self, rest: Rest<'_>) -> Found {
        self.descend()?;
        let (len, content) = (rest.word(ADDRESSES_LEN)?, rest.skip(ETHERNET_HEADER_LEN)?);
        if len == 0 {
            return self.ethernet(content.skip(12)?);
        }
        let content = content.limit(len.into());
        let found = self.ethernet(content.skip(12)?);
        self.cover(Rule::Length { at: (rest.at + ADDRESSES_LEN) as u32 }, content, found)
    }

    /// PRP's trailer gives the length of all that follows the EtherType. A check sequence may come after it.
    fn cover_prp(&mut self, frame: Rest<'_>, packet_end: usize) {
        let is_trailer =
            |&end: &usize| end >= packet_end + 6 && frame.part(&(end - 2..end)) == PRP_SUFFIX;
        let Some(end) = [frame.end(), frame.end() - 4].into_iter().find(is_trailer) else { return };
        let stated = frame.word(end - 4 - frame.at).map_or(0, |word| usize::from(word & 0x0fff));
        if let Some(start) =
            end.checked_sub(stated).filter(|start| (frame.at..frame.at + 32).contains(start))
        {
            self.fields.push(Field::new(Rule::ShortLength { at: end as u32 - 4 }, start..end));
        }
    }

    /// MACsec's check value stays as it was, since only the switches have the key.
    fn macsec(&mut self, rest: Rest<'_>) -> Found {
        let header = MacsecHeaderSlice::from_slice(rest.bytes()).map_err(|_| rest.short())?;
        let kind = header.next_ether_type().ok_or(Opaque::Macsec)?;
        let secured = rest.skip(header.header_len() - 2)?;
        let secured = match header.short_len().value() {
            0 if rest.is_cut => secured,
            0 => secured.limit(secured.bytes().len().saturating_sub(MACSEC_ICV_LEN)),
            len => secured.limit(len.into()),
        };
        let found = self.ether_type(kind.0, secured.skip(2)?);
        self.cover(Rule::Macsec { at: rest.at as u32 + 1 }, secured, found)
    }

    /// MPLS does not say what it carries: IP, or a pseudowire's frame with or without a control word.
    pub(super) fn mpls(&mut self, mut rest: Rest<'_>) -> Found {
        let mut is_bottom = false;
        while !is_bottom {
            self.descend()?;
            (is_bottom, rest) = (rest.peek::<4>()?[2] & 1 == 1, rest.skip(4)?);
        }
        let likeliest = match rest.peek::<1>()?[0] >> 4 {
            4 | 6 => self.ip(rest),
            0 => rest.skip(4).and_then(|frame| self.ethernet(frame)),
            // The pseudowire's own control channel.
            1 => Err(Miss::Other),
            _ => return self.ethernet(rest),
        };
        likeliest.or_else(|miss| {
            self.fields.clear();
            self.ethernet(rest).map_err(|bare| match (miss, bare) {
                (_, Miss::Damaged(Damage::Truncated)) => bare,
                // Only a frame that names a protocol in its right place is known to be harmless.
                (Miss::Damaged(_), Miss::Other)
                    if rest.word(ADDRESSES_LEN).is_ok_and(|kind| kind >= 0x600) =>
                {
                    bare
                }
                _ => miss,
            })
        })
    }

    fn pppoe(&mut self, rest: Rest<'_>) -> Found {
        let content = rest.skip(6)?.limit(rest.word(4)?.into());
        let found = self.ppp(content);
        self.cover(Rule::Length { at: rest.at as u32 + 4 }, content, found)
    }

    /// With or without HDLC's address and control bytes, and with a protocol of one byte or two.
    fn ppp(&mut self, rest: Rest<'_>) -> Found {
        let rest = if rest.bytes().starts_with(&[0xff, 0x03]) { rest.skip(2)? } else { rest };
        let (protocol, rest) = match rest.peek()? {
            [short] if short & 1 == 1 => (short.into(), rest.skip(1)?),
            _ => (rest.word(0)?, rest.skip(2)?),
        };
        match protocol {
            0x21 | 0x57 => self.ip(rest),
            0x281 | 0x283 => self.mpls(rest),
            // Those that set the link up.
            0x8000.. => Err(Miss::Other),
            _ => Err(Opaque::PppProtocol(protocol).into()),
        }
    }

    /// Netfilter's log, where the packet is one attribute among others.
    fn nflog(&mut self, rest: Rest<'_>) -> Found {
        let mut rest = rest.skip(4)?;
        loop {
            // The parser wants padding, which the last attribute may lack.
            let [low, high, kind @ ..] = rest.peek::<4>()?;
            if u16::from_le_bytes(kind) == NfAttrType::Payload as u16 {
                // The rule's own snap length may have cut it.
                let mut attribute = rest.limit(u16::from_le_bytes([low, high]).into());
                attribute.is_cut = true;
                let found = self.ip(attribute.skip(4)?);
                return self.cover(Rule::Nflog, attribute, found);
            }
            let (after, _) = parse_nflog_tlv(rest.bytes()).map_err(|_| rest.short())?;
            rest = rest.skip(rest.bytes().len() - after.len())?;
        }
    }
}
